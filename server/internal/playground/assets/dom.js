export const byId = (id) => document.getElementById(id);

// element makes an element. A string among its children becomes text, never markup.
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}
