import { byId, element, patch, showText } from "../playground/shared/dom.js";

const ailments = { down: "down", scorer_down: "scorer down" };

// interval draws a submission's on the scale that all share, with its ends below.
function interval([low, high], least, most) {
  const percent = (points) => `${(100 * points) / (most - least || 1)}%`;
  const range = element("span", "");
  range.style.left = percent(low - least);
  range.style.width = percent(high - low);
  return [element("div", "scale", range), element("span", "remark", `${low.toFixed(0)} to ${high.toFixed(0)}`)];
}

// showLeaderboard returns how many submissions can answer.
export function showLeaderboard({ anchor, anchor_stand_in, battles_to_rate, submissions }) {
  const ends = submissions.flatMap((place) => place.celo_rating_interval ?? []);
  const rows = submissions.map((place) => {
    const remarks = [
      place.submission_id === anchor && "anchor",
      place.submission_id === anchor_stand_in && "stands in for the anchor",
      place.status !== "deployed" && place.status,
      place.health === "unknown" && "not asked yet",
    ];
    const ailment = place.health in ailments && element("span", "badge", ailments[place.health]);
    const cells = [
      [place.submission_id, element("span", "remark", ailment, remarks.filter(Boolean).join(", "))],
      [place.celo_rating?.toFixed(0) ?? "–"],
      place.celo_rating_interval ? interval(place.celo_rating_interval, Math.min(...ends), Math.max(...ends)) : ["–"],
      [place.num_battles.toLocaleString("en")],
      [place.win_ratio === null ? "–" : `${(100 * place.win_ratio).toFixed(1)}%`],
    ];
    return element("tr", "", ...cells.map((children) => element("td", "", ...children)));
  });
  patch(byId("places"), rows);
  showText("legend", `A rating appears after ${battles_to_rate.toLocaleString("en")} battles. Until then a submission stands below the rated ones, by its share of wins. ` +
    "400 points are odds of ten to one, and a tie is half a win.");

  const deployed = submissions.filter((place) => place.status === "deployed");
  const down = deployed.filter((place) => place.health in ailments).length;
  const count = `${deployed.length} deployed${down ? `, of which ${down} ${down === 1 ? "is" : "are"} down` : ""}`;
  showText("served", `Submissions: ${count}`);
  showText("field", count);
  byId("too-few").hidden = deployed.length - down >= 2;
  return deployed.length - down;
}
