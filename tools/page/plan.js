// The plan, as `explain --json` gives it, and what the views derive from it.
"use strict";

const plan = JSON.parse(document.getElementById("plan").textContent);
const isTimed = "run_us" in plan;
const blocks = new Map(plan.arena.map((block) => [block.block, block]));

/** Each family has a colour. The last family takes every kind that the others do not list. */
const FAMILIES = [
  { name: "gemm", label: "GEMM or solve", kinds: ["gemm", "solve"] },
  {
    name: "product",
    label: "Other matmul kernel",
    kinds: ["contraction", "ragged", "product", "group", "chain", "attention"],
  },
  { name: "move", label: "Copy or gather", kinds: ["copy", "gather", "update"] },
  {
    name: "custom",
    label: "Collective or custom call",
    kinds: ["custom", "all-reduce", "all-gather", "reduce-scatter", "all-to-all", "collective-permute"],
  },
  { name: "elementwise", label: "Elementwise or reduction", kinds: [] },
];

plan.thunks.forEach((thunk, index) => {
  thunk.index = index;
  thunk.family = (FAMILIES.find(({ kinds }) => kinds.includes(thunk.kind)) ?? FAMILIES.at(-1)).name;
  thunk.neededBy = [];
  thunk.needs.forEach((needed) => plan.thunks[needed].neededBy.push(index));
});

const timedThunks = plan.thunks.filter((thunk) => "measured_us" in thunk);

function greatest(items, measure) {
  return items.reduce((most, item) => Math.max(most, measure(item)), 0);
}

function least(items, measure) {
  return items.reduce((fewest, item) => Math.min(fewest, measure(item)), Infinity);
}

function timeLost(thunk) {
  return thunk.measured_us - thunk.floor_us;
}

function worstFirst() {
  return [...timedThunks].sort((a, b) => timeLost(b) - timeLost(a));
}

function timeText(thunk) {
  return "measured_us" in thunk
    ? formatTime(thunk.measured_us)
    : `~${formatTime(thunk.estimated_us)}`;
}

function tooltipOf(thunk) {
  return `${thunk.index}  ${thunk.source}\n${thunk.kind} by ${thunk.solver}, ${timeText(thunk)}`;
}

/** The attributes of an element that stands for a thunk: the thunk's colour, and selection. */
function thunkAttributes(thunk, classes = "") {
  return { class: `${classes} ${thunk.family}`, "data-thunk": thunk.index };
}
