// The arena chart: memory offsets on the vertical axis, and thunks in order on the horizontal.
"use strict";

const ARENA_HEIGHT = 150;

function usersOfBlocks() {
  const users = new Map(plan.arena.map(({ block }) => [block, []]));

  for (const thunk of plan.thunks) {
    thunk.accesses.forEach((access) => users.get(access.block)?.push(thunk.index));
  }
  return users;
}

function blockTooltip({ buffer, bytes, offset, first, last }) {
  return `${buffer}\n${formatBytes(bytes)} at ${formatCount(offset)}, thunks ${first} to ${last}`;
}

function showArena(section) {
  if (plan.temp_bytes === 0) {
    section.append(note("No intermediate reaches memory."));
    return () => {};
  }

  const users = usersOfBlocks();
  const pixels = (bytes) => (bytes / plan.temp_bytes) * ARENA_HEIGHT;

  // Small blocks are drawn last, so that none is hidden.
  const largestFirst = [...plan.arena].sort((a, b) => b.bytes - a.bytes);

  return showChart(section, {
    length: plan.thunks.length,
    height: ARENA_HEIGHT,
    leastStep: 1,
    tickText: (index) => (index === 0 ? "thunk 0" : index),
    spanOf: (thunk) => ({ start: thunk.index, length: 1 }),
    labels: [
      { y: 10, text: formatBytes(plan.temp_bytes) },
      { y: ARENA_HEIGHT / 2 + 4, text: formatBytes(plan.temp_bytes / 2) },
      { y: ARENA_HEIGHT, text: "0" },
    ],
    boxes: largestFirst.map((block) => ({
      start: block.first,
      length: block.last + 1 - block.first,
      y: ARENA_HEIGHT - pixels(block.offset + block.bytes),
      height: pixels(block.bytes),
      name: block.buffer,
      tooltip: blockTooltip(block),
      thunk: plan.thunks[block.first],
      shows: users.get(block.block),
    })),
  });
}
