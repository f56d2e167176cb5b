// What the arena adds to the shared chat: two replies, and the vote between them.
//
// A chat's ballot is the battle that awaits its vote, as the server offered it. The bot's version
// of a message is {text, note}.

import * as pane from "../playground/shared/chat.js";
import * as chats from "../playground/shared/chats.js";
import { allow, byId, focusChat, onClick, showError, showText } from "../playground/shared/dom.js";
import * as server from "../playground/shared/server.js";
import * as store from "../playground/shared/store.js";
import { showLeaderboard } from "./leaderboard.js";

const verdicts = { a: "A is better", b: "B is better", tie: "they are equally good" };

const votes = new Map(); // by battle: "sending", or "unconfirmed" once that has failed
let shownBattle;
let answering; // how many submissions can

const persona = () => Object.fromEntries(new FormData(byId("settings")));

function fillPersona() {
  for (const [name, value] of Object.entries(store.load("persona") ?? {})) byId("settings").elements[name].value = value;
}

async function answer(chat, { signal }) {
  const body = JSON.stringify(chats.conversation(persona(), chats.turnsOf(chat.messages)));
  const offer = await server.call("v1/battles", body, signal);
  if (offer.battle_id) chat.ballot = offer;
  else chats.append(chat, true, { text: offer.replies[0], note: "Only one model answered, so there was nothing to vote on." });
}

function show({ ballot, messages }, isWaiting) {
  byId("opening").hidden = messages.length > 0;
  byId("replies").hidden = byId("ballot").hidden = !ballot || isWaiting;
  const isNew = ballot?.battle_id !== shownBattle;
  shownBattle = ballot?.battle_id;
  if (!ballot) return;
  const state = votes.get(ballot.battle_id);
  showText("reply-a", ballot.replies[0]);
  showText("reply-b", ballot.replies[1]);
  showText("question", { sending: "Sending your vote…", unconfirmed: "Your vote was not confirmed. Choose again: only one will count." }[state] ?? "Which reply is better?");
  for (const choice of Object.keys(verdicts)) allow(`vote-${choice}`, state !== "sending");
  if (isNew) byId("replies").scrollIntoView({ block: "start" });
}

// cast returns the choice that the chat goes on from, and what to tell the user of it.
async function cast(battle, choice) {
  const reveal = ({ submissions: [a, b] }) => `A was ${a}, and B was ${b}.`;
  try {
    const receipt = await server.call(`v1/battles/${battle}/vote`, JSON.stringify({ choice }));
    return { choice, note: `Your vote is counted: ${verdicts[choice]}. ${reveal(receipt)}` };
  } catch (fault) {
    const { status, answer: standing } = fault;
    if (status === 409) return { choice: standing.choice, note: `Your first vote had arrived, and stands: ${verdicts[standing.choice]}. ${reveal(standing)}` };
    if (status === 404) return { choice, note: "The time to vote on this battle was over, so your vote is not counted." };
    throw fault;
  }
}

async function vote(choice) {
  const { id, ballot: { battle_id: battle, replies } } = chats.current();
  votes.set(battle, "sending");
  showError("");
  pane.show();
  try {
    const outcome = await cast(battle, choice);
    votes.delete(battle);
    // Another tab may have settled it meanwhile.
    const chat = chats.read(id);
    if (chat.ballot?.battle_id === battle) {
      delete chat.ballot;
      chats.append(chat, true, { text: replies[outcome.choice === "b" ? 1 : 0], note: outcome.note });
      chats.save(chat);
    }
    if (document.activeElement.matches("body, #ballot *")) focusChat();
    server.connect();
  } catch (fault) {
    votes.set(battle, "unconfirmed");
    server.report(fault);
  }
  pane.showEnd();
}

// maySend leads to an open ballot, but not to one of its buttons, where a second Enter would vote.
function maySend({ ballot }, text) {
  if (ballot) byId("ballot").focus();
  else if (text === "") byId("message").focus();
  return !ballot && text !== "";
}

function onFound(leaderboard) {
  const before = answering;
  answering = showLeaderboard(leaderboard);
  // "No submission replied" is out of date once one has come.
  if (answering > before) showError("");
}

for (const choice of Object.keys(verdicts)) onClick(`vote-${choice}`, () => vote(choice));
byId("settings").addEventListener("input", ({ target }) => store.merge("persona", { [target.name]: target.value }));
store.follow("persona", fillPersona);
fillPersona();

pane.start({
  notes: ({ note }) => [note],
  onFault: ({ message }) => showError(message),
  probe: () => server.call("v1/leaderboard"),
  refreshSeconds: 10,
  persona, show, maySend, answer, onFound,
});
