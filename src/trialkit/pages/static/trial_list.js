// The list of trials. An export has no server, so here the browser filters and sorts the list, and finds the trials
// before and after one. The rules are those of pages/trial_selection.py.

const LIST_PARAMETERS = ["text", "status", "result", "only", "case", "cause", "group", "sort"];
const MIN_ID_PREFIX = 6;

/** Return the list's parameters in the current URL. */
function readListQuery() {
  const { query } = currentLocation();
  return new URLSearchParams(LIST_PARAMETERS.filter((name) => query.get(name)).map((name) => [name, query.get(name)]));
}

function withQuery(href, query) {
  const separator = href.includes("?") ? "&" : "?";
  return query.size ? href + separator + query : href;
}

/** Ignore case, and the line breaks and indentation that come from the template. */
function normalizeText(text) {
  return text.toLowerCase().replace(/\s+/g, " ");
}

/** Split a search into words. Text in double quotes is one word. */
function splitSearch(text) {
  return [...normalizeText(text).matchAll(/"([^"]+)"|(\S+)/g)].map((match) => match[1] ?? match[2]);
}

function rowMatches(row, query) {
  const labels = JSON.parse(row.dataset.labels);
  for (const [name, values] of Object.entries(labels)) {
    if (query.has(name) && !values.includes(query.get(name))) {
      return false;
    }
  }
  const text = normalizeText(row.dataset.text);
  const isIdPrefix = (word) => word.length >= MIN_ID_PREFIX && row.dataset.item.startsWith(word);
  return splitSearch(query.get("text") ?? "").every((word) => text.includes(word) || isIdPrefix(word));
}

/** Return the table's rows that the query selects, in its order. Rows with no value to sort by come last. */
function selectRows(table, query) {
  const rows = [...table.tBodies[0].rows].filter((row) => rowMatches(row, query));
  const sort = query.get("sort") ?? "";
  const header = [...table.tHead.rows[0].cells].find((cell) => cell.dataset.sort === sort.replace(/^-/, ""));
  if (!header) {
    return rows;
  }
  const direction = sort.startsWith("-") ? -1 : 1;
  const entries = rows.map((row) => ({ row, value: JSON.parse(row.cells[header.cellIndex].dataset.value) }));
  const withValue = entries.filter((entry) => entry.value !== null);
  withValue.sort((a, b) => direction * ((a.value > b.value) - (a.value < b.value)));
  return [...withValue, ...entries.filter((entry) => entry.value === null)].map((entry) => entry.row);
}

// The list's own page

function setUpStaticList(form) {
  const { path } = currentLocation();
  const query = readListQuery();
  for (const name of LIST_PARAMETERS) {
    form.elements[name].value = query.get(name) ?? "";
  }
  for (const chip of findAll("[data-filter]")) {
    const name = chip.dataset.filter;
    const otherFilters = new URLSearchParams([...query].filter(([other]) => other !== name));
    chip.hidden = !query.has(name);
    chip.querySelector("span").textContent = query.get(name);
    chip.href = withQuery(path, otherFilters);
  }
  form.onsubmit = (event) => {
    event.preventDefault();
    location.href = `${path}?${new URLSearchParams(new FormData(form))}`;
  };

  const table = find("main table");
  const rows = selectRows(table, query);
  table.tBodies[0].replaceChildren(...rows);
  for (const row of rows) {
    const link = row.querySelector("a");
    link.href = withQuery(link.getAttribute("href"), query);
  }
  const total = find("[data-total]");
  total.dataset.total = rows.length;
  total.textContent = `${rows.length.toLocaleString("en")} ${rows.length === 1 ? "trial" : "trials"}`;
  find("[data-none]").hidden = rows.length > 0;
  findAll("th[data-sort]").forEach((header) => setUpSortableColumn(header, path, query));
}

/** Point the header's link at the next sort order, and show the current one. */
function setUpSortableColumn(header, path, query) {
  const key = header.dataset.sort;
  const order = { [key]: "ascending", [`-${key}`]: "descending" }[query.get("sort")];
  const nextQuery = new URLSearchParams(query);
  nextQuery.set("sort", order === "ascending" ? `-${key}` : key);
  header.firstElementChild.href = withQuery(path, nextQuery);
  if (order) {
    header.ariaSort = order;
  }
}

// A trial's page

/** Return the HTML of a run's list. A page on disk cannot fetch another, so a site has each list as a script too. */
async function loadListHtml(listHref) {
  const embeddedPages = find("#pages");
  if (embeddedPages) {
    const [, html] = (await decompressPages(embeddedPages))[listHref.slice(1)];
    return html;
  }
  const script = document.createElement("script");
  script.src = listHref.replace(/\.html$/, ".js");
  await new Promise((resolve) => {
    script.onload = resolve;
    document.head.append(script);
  });
  return globalThis.trialListHtml;
}

/** The page was exported with its neighbours in the whole list. Replace them with those in the reader's list. */
async function setUpStaticNeighbours(navigation) {
  const query = readListQuery();
  if (!query.size) {
    return;
  }
  const buttons = [...navigation.querySelectorAll("a")];
  buttons.forEach((button) => setButtonTarget(button, null));
  for (const link of findAll("[data-keep-list]")) {
    link.href = withQuery(link.getAttribute("href"), query);
  }

  const template = document.createElement("template");
  template.innerHTML = await loadListHtml(navigation.dataset.list);
  const rows = selectRows(template.content.querySelector("table"), query);
  const index = rows.findIndex((row) => row.dataset.item === navigation.dataset.trial);
  const neighbours = index < 0 ? [] : [rows[index - 1], rows[index + 1]];
  neighbours.forEach((row, side) => {
    setButtonTarget(buttons[side], row && withQuery(row.querySelector("a").getAttribute("href"), query));
  });
}

/** A link with no `href` is disabled. */
function setButtonTarget(button, href) {
  if (href) {
    button.href = href;
  } else {
    button.removeAttribute("href");
  }
}

document.addEventListener("contentready", () => {
  findAll("form[data-in-browser]").forEach(setUpStaticList);
  findAll("nav[data-in-browser]").forEach(setUpStaticNeighbours);
});

// After Back, the browser restores the controls as the reader left them, which is with the next page's filters.
addEventListener("pageshow", (event) => {
  for (const form of event.persisted ? findAll("form[role=search]") : []) {
    if (form.matches("[data-in-browser]")) {
      location.reload();
    } else {
      form.reset();
    }
  }
});
