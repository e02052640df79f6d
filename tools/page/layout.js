// Lays out the graph: assigns each thunk a column and a row.
"use strict";

const TALLEST_UNWRAPPED = 12;

/** A thunk with no dependencies goes just before its first user, which keeps the edge short. */
function chooseLevels(thunks) {
  const levels = [];

  for (const thunk of thunks) {
    levels.push(greatest(thunk.needs, (needed) => levels[needed] + 1));
  }
  for (const { index, needs, neededBy } of thunks) {
    if (needs.length === 0 && neededBy.length > 0) {
      levels[index] = least(neededBy, (user) => levels[user]) - 1;
    }
  }
  return levels;
}

/** Returns the thunks of each column. A crowded level is wrapped into several columns. */
function chooseColumns(thunks) {
  const levels = chooseLevels(thunks);
  const members = Array.from({ length: greatest(levels, (level) => level + 1) }, () => []);
  thunks.forEach((thunk) => members[levels[thunk.index]].push(thunk));

  return members.flatMap((level) => {
    const height = Math.max(TALLEST_UNWRAPPED, Math.ceil(Math.sqrt(level.length)));
    return Array.from({ length: Math.ceil(level.length / height) }, (_, column) =>
      level.slice(column * height, (column + 1) * height),
    );
  });
}

/** Each thunk prefers the row of its highest dependency, so that a chain stays level. */
function layOutGraph(thunks) {
  const places = [];

  chooseColumns(thunks).forEach((members, column) => {
    const wishes = members.map(({ index, needs }) => ({
      index,
      row: needs.length > 0 ? least(needs, (needed) => places[needed].row) : thunks.length,
    }));

    let nextFree = 0;
    for (const { index, row } of wishes.sort((a, b) => a.row - b.row)) {
      places[index] = { column, row: row === thunks.length ? nextFree : Math.max(row, nextFree) };
      nextFree = places[index].row + 1;
    }
  });
  return places;
}
