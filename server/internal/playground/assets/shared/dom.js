export const byId = (id) => document.getElementById(id);

// element makes an element. A string among its children becomes text, never markup, and an empty
// or false child is left out.
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

// showText hides an element that has nothing to say. A screen reader would repeat a text that is set again.
export function showText(id, text) {
  if (byId(id).textContent !== (text || "")) byId(id).textContent = text || "";
  byId(id).hidden = !text;
}

// showError is for a failure of what the user last did. Whatever they do next clears it.
export const showError = (message) => showText("error", message);

const markupAsMade = new WeakMap();

// patch gives parent these children, but keeps those that it has already, and with them the
// user's selection and whatever they have opened. It says whether anything changed.
export function patch(parent, children) {
  let changed = parent.children.length !== children.length;
  children.forEach((child, i) => {
    const present = parent.children[i];
    if (markupAsMade.get(present) === child.outerHTML) return;
    markupAsMade.set(child, child.outerHTML);
    if (present) present.replaceWith(child);
    else parent.append(child);
    changed = true;
  });
  while (parent.children.length > children.length) parent.lastElementChild.remove();
  return changed;
}

// allow switches a button on or off. One that was truly disabled would drop the focus, and hand its
// place in the order of tabs to its neighbour.
export const allow = (id, allowed) => byId(id).setAttribute("aria-disabled", !allowed);

export function onClick(id, action) {
  byId(id).addEventListener("click", () => byId(id).getAttribute("aria-disabled") !== "true" && action());
}

// showPane matters on a small screen, which has room for one.
export function showPane(name) {
  document.body.dataset.pane = name;
  for (const tab of byId("tabs").children) tab.setAttribute("aria-pressed", tab.value === name);
}

// focusChat puts the focus where the user goes on. On a touch screen the message box would
// bring up a keyboard that covers the reply.
export function focusChat() {
  if (document.activeElement === byId("message")) return;
  byId(matchMedia("(pointer: coarse)").matches ? "scroller" : "message").focus();
}

byId("tabs").addEventListener("click", ({ target }) => target.value && showPane(target.value));
