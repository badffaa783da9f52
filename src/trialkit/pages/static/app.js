// Pages work without this, except the single file's inner ones. It adds the theme, keys, live updates and local times.
"use strict";

const one = (selector) => document.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const typing = () => document.activeElement.matches("input, select, textarea");

// Theme

function keptTheme(theme) {
  try {
    if (theme) localStorage.setItem("trialkit-theme", theme);
    return localStorage.getItem("trialkit-theme");
  } catch {
    return theme; // A sandboxed page has no storage.
  }
}

function useTheme(theme) {
  if (theme) document.documentElement.dataset.theme = theme;
}

useTheme(keptTheme());
document.addEventListener("click", (event) => {
  if (event.target.closest("[data-theme-switch]")) {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    useTheme(keptTheme((document.documentElement.dataset.theme ?? system) === "dark" ? "light" : "dark"));
  } else if (event.target.closest(".skip")) {
    event.preventDefault();
    one("main").focus();
  }
});

// Keys

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (typing()) {
    // Enter in a note would submit the form's first button, and so give a grade that nobody chose.
    if (event.key === "Escape" || (event.key === "Enter" && event.target.closest("[data-no-enter]"))) {
      event.preventDefault();
      event.target.blur();
    }
    return;
  }
  const key = event.key.toLowerCase();
  const target = key === "/" ? one("input[type=search]") : all("[data-key]").find((each) => each.dataset.key === key);
  if (target && !event.repeat) {
    event.preventDefault();
    target.matches("input") ? target.focus() : target.click();
  }
});

// A copy with no server filters and sorts its table here

function address() {
  const [path, query = ""] = (one("#pages") ? location.hash : location.pathname + location.search).split(/\?(.*)/);
  return { path, query: new URLSearchParams(query) };
}

function arrangeTable(form) {
  const { path, query } = address();
  for (const field of form.elements) if (field.name) field.value = query.get(field.name) ?? "";
  const [text, status, result, cause, sort] = ["text", "status", "result", "cause", "sort"].map((key) => query.get(key) ?? "");
  const rows = all("tbody tr");
  for (const row of rows) {
    row.hidden = !(
      row.textContent.toLowerCase().includes(text.toLowerCase()) &&
      [row.dataset.status, ""].includes(status) &&
      [row.dataset.result, ""].includes(result) &&
      [...row.dataset.causes.split("\n"), ""].includes(cause)
    );
  }
  one("[data-none]").hidden = rows.some((row) => !row.hidden);
  Object.assign(one("[data-cause]"), { textContent: cause, hidden: !cause });
  for (const header of all("th[data-sort]")) {
    const way = { [header.dataset.sort]: 1, [`-${header.dataset.sort}`]: -1 }[sort];
    const next = new URLSearchParams(query);
    next.set("sort", (way === 1 ? "-" : "") + header.dataset.sort);
    header.firstElementChild.href = `${path}?${next}`;
    if (!way) continue;
    header.setAttribute("aria-sort", way === 1 ? "ascending" : "descending");
    const number = (cell) => parseFloat(cell.dataset.value ?? cell.textContent);
    const keyed = rows.map((row) => [way * number(row.cells[header.cellIndex]), row]);
    keyed.sort(([a], [b]) => isNaN(a) - isNaN(b) || a - b);
    one("tbody").append(...keyed.map(([, row]) => row));
  }
  form.onsubmit = (event) => {
    event.preventDefault();
    location.href = `${path}?${new URLSearchParams(new FormData(form))}`;
  };
}

function prepare() {
  const format = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
  for (const time of all("time")) {
    const date = new Date(time.dateTime);
    const year = date.getFullYear() === new Date().getFullYear() ? {} : { year: "numeric" };
    time.textContent = date.toLocaleString(undefined, { ...format, ...year });
  }
  for (const select of all(".filters select")) select.onchange = () => select.form.requestSubmit();
  all("[data-in-browser]").forEach(arrangeTable);
}

// The single file holds its pages compressed

async function routeWithin(packed) {
  const bytes = Uint8Array.from(atob(packed.textContent), (char) => char.charCodeAt(0));
  const pages = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const first = [document.title.replace(/ · trialkit$/, ""), one("main").innerHTML];
  const show = () => {
    const [title, html] = pages[location.hash.slice(1)] ?? pages[address().path.slice(1)] ?? first;
    document.title = `${title} · trialkit`;
    one("main").innerHTML = html;
    for (const link of all(".top nav a")) link.ariaCurrent = link.hash === location.hash ? "page" : null;
    prepare();
    scrollTo(0, 0);
  };
  addEventListener("hashchange", () => {
    show();
    one("main").focus({ preventScroll: true });
  });
  if (location.hash) show();
}

// Live pages

async function refresh() {
  const response = await fetch(location.href);
  if (response.redirected) return location.replace(response.url);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  if (!fresh || typing()) return;
  const focused = all("main :is(a, button)").indexOf(document.activeElement);
  const scrolled = all(".scroll").map((each) => each.scrollLeft);
  one("main").replaceChildren(...fresh.childNodes);
  all("main :is(a, button)")[focused]?.focus({ preventScroll: true });
  all(".scroll").forEach((each, at) => (each.scrollLeft = scrolled[at] ?? 0));
  prepare();
}

async function follow({ changes, version: seen }) {
  while (one("[data-live], [data-waiting]")) {
    const began = Date.now();
    try {
      const latest = document.hidden || typing() ? seen : await (await fetch(changes)).text();
      if (one("[data-waiting]") || latest !== seen) await refresh();
      seen = latest;
    } catch {
      return; // The server has been closed.
    }
    await new Promise((resolve) => setTimeout(resolve, Math.max(700, 3 * (Date.now() - began))));
  }
}

document.addEventListener("DOMContentLoaded", () => {
  prepare();
  if (one("#pages")) routeWithin(one("#pages"));
  if (document.body.dataset.changes) follow(document.body.dataset);
});
