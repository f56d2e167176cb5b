// The dialog that lists the stored chats.

import * as chats from "./chats.js";
import { byId, element, patch } from "./dom.js";
import { onOtherTab } from "./store.js";

const titleOf = ({ messages }) => chats.shownOf(messages.find(({ fromBot }) => !fromBot) ?? messages[0]).text.slice(0, 100) || "(empty)";

function row(chat, openId) {
  const count = chat.messages.length;
  const about = [chat.id === openId && "open now", `${count} message${count === 1 ? "" : "s"}`, new Date(chat.time).toLocaleString()];
  const button = (action, ...children) => Object.assign(element("button", action, ...children), { type: "button", value: chat.id });
  const remove = button("delete", "Delete");
  remove.setAttribute("aria-label", `Delete ${titleOf(chat)}`);
  return element("li", "", button("open", element("span", "title", titleOf(chat)), element("span", "hint", about.filter(Boolean).join(" · "))), remove);
}

function show() {
  const openId = chats.current().id;
  patch(byId("chat-list"), chats.all().map((chat) => row(chat, openId)));
}

// offerChats wires the dialog. switchTo opens the chat with an id, or without one a new chat.
export function offerChats(switchTo) {
  byId("show-chats").addEventListener("click", () => {
    show();
    byId("chats").showModal();
  });
  onOtherTab(() => byId("chats").open && show());
  byId("chat-list").addEventListener("click", ({ target }) => {
    const button = target.closest("button");
    if (button?.className === "open") {
      byId("chats").close();
      switchTo(button.value);
    } else if (button && confirm("Delete this chat for good?")) {
      chats.remove(button.value);
      if (button.value === chats.current().id) switchTo();
      show();
      byId("close-chats").focus();
    }
  });
}
