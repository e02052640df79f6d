// Starts the page: draws the heading, and links the views through the selection and the search.
"use strict";

const byId = (id) => document.getElementById(id);

let selected;
let matches = plan.thunks;

function showHeading() {
  document.title = `${plan.name} · dotrt`;
  byId("name").append(plan.name);
  byId("target").append(`${isTimed ? "Timed on" : "Planned for"} ${plan.target}`);

  const totals = [
    isTimed ? ["A run", formatTime(plan.run_us)] : ["Estimate", formatTime(plan.estimated_us)],
    ["Thunks", formatCount(plan.thunks.length)],
    ["Launches", formatCount(plan.launches)],
    ["Branches", plan.branches],
    ["Arithmetic", formatFlops(plan.flops)],
    ["Arena", formatBytes(plan.temp_bytes)],
    ...(plan.packed_bytes > 0 ? [["Packed weights", formatBytes(plan.packed_bytes)]] : []),
  ];
  for (const [term, value] of totals) {
    byId("totals").append(html("div", {}, html("dt", {}, term), html("dd", {}, value)));
  }
}

function showLegend() {
  const entries = FAMILIES.filter(({ name }) => plan.thunks.some(({ family }) => family === name));

  replaceContent(
    byId("legend"),
    entries.map(({ name, label }) => html("li", {}, swatch(name), label)),
    plan.thunks.some(({ once }) => once) && html("li", { class: "note" }, "Dashed: runs once"),
    !isTimed && html("li", { class: "note" }, "~ is an estimate"),
  );
}

/** An element is highlighted for the thunks in `data-shows`, or else for its `data-thunk`. */
function markElements() {
  const matching = new Set(matches.map((thunk) => thunk.index));

  for (const element of document.querySelectorAll(".views :is([data-thunk], [data-shows])")) {
    const shown = (element.dataset.shows ?? element.dataset.thunk).split(" ").map(Number);
    element.classList.toggle("selected", shown.includes(selected?.index));
    element.classList.toggle("unmatched", !shown.some((index) => matching.has(index)));
  }
}

function select(thunk) {
  if (thunk) {
    selected = thunk;
    views.forEach((bringIntoSight) => bringIntoSight(thunk));
  }
  markElements();
}

function searchableWords(thunk) {
  const members = (thunk.members ?? []).map((member) => member.source);
  const buffers = thunk.accesses.map((access) => access.buffer);
  return [thunk.source, thunk.kind, thunk.solver, ...thunk.fused, ...members, ...buffers];
}

function search() {
  const query = byId("search").value.trim().toLowerCase();
  const holdsQuery = (word) => word.toLowerCase().includes(query);

  matches = plan.thunks.filter((thunk) => searchableWords(thunk).some(holdsQuery));
  byId("matches").textContent = query && `${formatCount(matches.length)} found`;
  select(matches.includes(selected) ? selected : matches[0]);
}

function selectNeighbour(direction) {
  const position = matches.indexOf(selected);
  select(matches.at(position < 0 ? 0 : (position + direction) % matches.length));
}

function handleKey(event) {
  const isTyping = event.target === byId("search");
  const directions = isTyping ? { Enter: 1 } : { ArrowLeft: -1, ArrowRight: 1 };

  if (event.key in directions && !event.altKey && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    selectNeighbour(directions[event.key]);
  }
}

function handleClick(event) {
  const element = event.target.closest("[data-thunk]");
  if (element) {
    select(plan.thunks[element.dataset.thunk]);
  }
}

showHeading();
showLegend();

const views = [
  showGraph(byId("graph")),
  showRoofline(byId("roofline")),
  showContractions(byId("contractions")),
  showTimeline(byId("timeline")),
  showArena(byId("arena")),
  showDetails(byId("details")),
];

document.addEventListener("click", handleClick);
document.addEventListener("keydown", handleKey);
document.addEventListener("redrawn", markElements);
byId("search").addEventListener("input", search);

select(worstFirst()[0] ?? plan.thunks[0]);
