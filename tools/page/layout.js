// A column and a row for each thunk of the graph.
"use strict";

/** One that needs nothing stands just before its first user, which keeps its edge short. */
function chooseColumns(thunks) {
  const columns = [];

  for (const thunk of thunks) {
    columns.push(greatest(thunk.needs, (needed) => columns[needed] + 1));
  }
  for (const { index, needs, neededBy } of thunks) {
    if (needs.length === 0 && neededBy.length > 0) {
      columns[index] = neededBy.reduce((least, user) => Math.min(least, columns[user]), Infinity) - 1;
    }
  }
  return columns;
}

/** Each wants the row of the highest thunk that it needs, so that a chain stays level. */
function chooseRows(thunks, columns) {
  const members = Array.from({ length: greatest(columns, (column) => column + 1) }, () => []);
  const rows = [];
  thunks.forEach((thunk) => members[columns[thunk.index]].push(thunk));

  for (const column of members) {
    const wishes = column.map(({ index, needs }) => ({
      index,
      row: needs.reduce((highest, needed) => Math.min(highest, rows[needed]), thunks.length),
    }));

    let nextFree = 0;
    for (const { index, row } of wishes.sort((a, b) => a.row - b.row)) {
      rows[index] = row === thunks.length ? nextFree : Math.max(row, nextFree);
      nextFree = rows[index] + 1;
    }
  }
  return rows;
}

function layOutGraph(thunks) {
  const columns = chooseColumns(thunks);
  const rows = chooseRows(thunks, columns);
  return thunks.map(({ index }) => ({ column: columns[index], row: rows[index] }));
}
