import { byId, element } from "../playground/dom.js";

// interval draws a submission's on the scale that all share, with its ends below.
function interval([low, high], least, most) {
  const percent = (points) => `${(100 * points) / (most - least || 1)}%`;
  const range = element("span", "");
  range.style.left = percent(low - least);
  range.style.width = percent(high - low);
  return [element("div", "scale", range), element("span", "remark", `${low.toFixed(0)} to ${high.toFixed(0)}`)];
}

export function showLeaderboard({ anchor, anchor_stand_in, battles_to_rate, submissions }) {
  const ends = submissions.flatMap((place) => place.celo_rating_interval ?? []);
  const rows = submissions.map((place) => {
    const remarks = [
      place.submission_id === anchor && "anchor",
      place.submission_id === anchor_stand_in && "stands in for the anchor",
      place.status !== "deployed" && place.status,
      { down: "down", scorer_down: "scorer down" }[place.health],
    ];
    const cells = [
      [place.submission_id, element("span", "remark", remarks.filter(Boolean).join(", "))],
      [place.celo_rating?.toFixed(0) ?? "–"],
      place.celo_rating_interval ? interval(place.celo_rating_interval, Math.min(...ends), Math.max(...ends)) : ["–"],
      [place.num_battles.toLocaleString("en")],
      [place.win_ratio === null ? "–" : `${(100 * place.win_ratio).toFixed(1)}%`],
    ];
    return element("tr", "", ...cells.map((children) => element("td", "", ...children)));
  });
  byId("places").replaceChildren(...rows);
  byId("legend").textContent =
    `A rating appears after ${battles_to_rate.toLocaleString("en")} battles. ` +
    "400 points are odds of ten to one, and a tie is half a win.";
  const deployed = submissions.filter((place) => place.status === "deployed").length;
  byId("served").textContent = `Submissions deployed: ${deployed}`;
}
