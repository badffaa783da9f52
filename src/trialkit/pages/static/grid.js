// The filters of the grid of cases. A served page asks the server, and an export hides rows in the browser.

/** These are the rules of `GridFilter.matches` in grid_filters.py. */
function gridRowMatches(row, wanted) {
  if (wanted.show === "disagree" && !("disagree" in row.dataset)) {
    return false;
  }
  if (wanted.show === "failed" && !row.dataset.failed) {
    return false;
  }
  return ["passed", "failed"].every((key) => !wanted[key] || row.dataset[key].split(" ").includes(wanted[key]));
}

function filterExportedGrid(wanted) {
  const rows = findAll(".grid tbody tr");
  for (const row of rows) {
    row.hidden = !gridRowMatches(row, wanted);
  }
  const matchCount = rows.filter((row) => !row.hidden).length;
  find("[data-match-count]").textContent = matchCount.toLocaleString("en-US");
  find("[data-no-cases]").hidden = matchCount > 0;
}

function handleGridFilterChange(event) {
  const form = event.target.closest(".grid-filters");
  if (!form) {
    return;
  }
  if ("exported" in form.dataset) {
    const wanted = Object.fromEntries(new FormData(form));
    history.replaceState({ gridFilter: wanted }, "");
    filterExportedGrid(wanted);
  } else {
    form.requestSubmit();
  }
}

/** Make the menus match the rows, also after Back. An export keeps its filter in the history entry. */
function restoreGridFilter() {
  const form = find(".grid-filters");
  form?.reset();
  const wanted = history.state?.gridFilter;
  if (form && wanted) {
    for (const menu of form.querySelectorAll("select")) {
      menu.value = wanted[menu.name];
    }
    filterExportedGrid(wanted);
  }
}

document.addEventListener("change", handleGridFilterChange);
document.addEventListener("contentready", restoreGridFilter);
addEventListener("pageshow", restoreGridFilter);
