// The right-hand pane: candidates as they grow, then their ranking and the model's input.

import { thoughtOf } from "./shared/chat.js";
import { byId, element, patch, showText } from "./shared/dom.js";

const rankers = {
  logprob: "mean log-probability per token",
  classifier: "score from the reward model",
  service: "score from the scoring service",
  blend: "weighted sum of scores",
};

const endings = { length: ", cut off", pruned: ", pruned" };
const isFiltered = (candidate) => candidate.finish_reason === "content_filter";

let growing = new Map(); // by candidate index

function card(index, text, note, thought) {
  return element("li", "candidate",
    element("div", "about", element("span", "", `#${index + 1}`), element("span", "note", note)),
    thought && thoughtOf(thought), element("p", "text", text));
}

const IDLE = "Each reply is the best of several. They appear here as they are written.";

export function reset(verdict = IDLE) {
  growing = new Map();
  byId("candidates").replaceChildren();
  showText("verdict", verdict);
  byId("inputs").hidden = true;
}

export function grow({ index, text, reasoning, finish_reason: finishReason }) {
  for (let next = growing.size; next <= index; next++) {
    growing.set(next, card(next, "", "writing…"));
    byId("candidates").append(growing.get(next));
  }
  const grown = growing.get(index);
  if (reasoning && !grown.querySelector(".thought")) grown.querySelector(".text").before(Object.assign(thoughtOf(""), { open: true }));
  grown.querySelector(".thought p")?.append(reasoning);
  grown.querySelector(".text").append(text);
  if (finishReason) grown.querySelector(".note").textContent = { pruned: "pruned", content_filter: "filtered" }[finishReason] ?? "done";
}

function verdict({ candidates: [best, ...others], ranked_by: rankedBy, ranking_fallback: fallback }) {
  const fell = fallback ? ` Log-probability stood in: ${fallback}.` : "";
  if (isFiltered(best)) return `Every candidate was under a scorer's floor, in two tries, so there is no reply.${fell}`;
  if (others.length === 0) return `There was one candidate.${fell}`;
  const finalists = others.filter((other) => other.finish_reason !== "pruned" && !isFiltered(other));
  if (finalists.length === 0) return `#${best.index + 1} alone was left after ${others.some(isFiltered) ? "filtering" : "pruning"}.${fell}`;
  const rival = finalists.find((other) => other.text !== best.text);
  if (!rival) return `All ${finalists.length + 1} ranked candidates are the same.${fell}`;
  const scores = `${Number(best.score).toFixed(3)} against ${Number(rival.score).toFixed(3)} for #${rival.index + 1}`;
  const reason = best.score < rival.score ? "an empty or repeated reply never beats a new one" : scores;
  return `#${best.index + 1} won on its ${rankers[rankedBy] ?? rankedBy}: ${reason}.${fell}`;
}

// values lists each scorer's own. scorers are the server's, which have the floors.
function values(scores, scorers) {
  return element("div", "values", ...Object.entries(scores).map(([name, value]) => {
    const min = scorers.find((scorer) => scorer.name === name)?.min;
    const under = value < min;
    return element("span", under ? "under" : "", `${name} ${Number(value).toFixed(3)}${under ? `, under its floor of ${min}` : ""}`);
  }));
}

export function rank(reply) {
  const scores = reply.candidates.map(({ score }) => Number(score)).filter(Number.isFinite);
  const [low, high] = [Math.min(...scores), Math.max(...scores)];
  const cards = reply.candidates.map((candidate) => {
    const { index, text, reasoning, score, token_ids: ids, finish_reason: finishReason } = candidate;
    const made = card(index, text, isFiltered(candidate) ? "filtered" : `${ids.length} tokens${endings[finishReason] ?? ""}`, reasoning);
    made.classList.toggle("filtered", isFiltered(candidate));
    made.append(values(candidate.scores ?? {}, reply.scorers ?? []));
    made.classList.toggle("pruned", finishReason === "pruned");
    const bar = element("span", "");
    bar.style.width = `${high > low ? 8 + (92 * (score - low)) / (high - low) : 100}%`;
    made.firstChild.append(element("span", "bar", bar), element("span", "score", Number(score).toFixed(3)));
    return made;
  });
  if (!isFiltered(reply.candidates[0])) {
    cards[0].classList.add("best");
    cards[0].querySelector(".note").before(element("span", "badge", "best"));
  }
  patch(byId("candidates"), cards);
  showText("verdict", verdict(reply));

  const { first_token_seconds: first = 0, total_seconds: total = 0 } = reply.timing ?? {};
  byId("figures").textContent = `${reply.prompt_tokens} prompt tokens, ${reply.cached_tokens} cached · ` +
    `first token in ${first.toFixed(2)} s · all in ${total.toFixed(2)} s`;
  showText("model-input", reply.model_input);
  showText("reward-input", reply.reward_input + reply.candidates[0].text + reply.reward_suffix);
  byId("reward").hidden = !reply.reward_input;
  byId("inputs").hidden = false;
}
