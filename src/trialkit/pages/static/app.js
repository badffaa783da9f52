// Adds the theme switch, keyboard shortcuts and local times. The other scripts in this folder are appended to it.
// Pages work without them, except that an export needs them for its filters, and a single-file report needs them to
// show any page but the first.
"use strict";

const THEME_STORAGE_KEY = "trialkit-theme";
const TITLE_SUFFIX = " · trialkit";

function find(selector) {
  return document.querySelector(selector);
}

function findAll(selector) {
  return [...document.querySelectorAll(selector)];
}

function isTyping() {
  return document.activeElement.matches("input, select, textarea");
}

// Theme

function applySavedTheme() {
  try {
    const theme = localStorage.getItem(THEME_STORAGE_KEY);
    if (theme) {
      document.documentElement.dataset.theme = theme;
    }
  } catch {
    // A sandboxed page has no storage.
  }
}

function toggleTheme() {
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const currentTheme = document.documentElement.dataset.theme ?? systemTheme;
  const newTheme = currentTheme === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = newTheme;
  try {
    localStorage.setItem(THEME_STORAGE_KEY, newTheme);
  } catch {
    // A sandboxed page has no storage.
  }
}

// Mouse and keyboard

function handleClick(event) {
  if (event.target.closest("[data-theme-switch]")) {
    toggleTheme();
  } else if (event.target.closest(".skip")) {
    // Following the link would change the URL's fragment, which a single-file report uses to choose its page.
    event.preventDefault();
    find("main").focus();
  }
}

/** "/" focuses the search box. Any other key activates the element that has it as its `data-key`. */
function handleKeyDown(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) {
    return;
  }
  if (isTyping()) {
    // Enter in a note would submit the form with its first button, and so give a grade that nobody chose.
    const isBlockedEnter = event.key === "Enter" && event.target.closest("[data-no-enter]");
    if (event.key === "Escape" || isBlockedEnter) {
      event.preventDefault();
      event.target.blur();
    }
    return;
  }

  const target = findShortcutTarget(event.key.toLowerCase());
  if (!target || event.repeat) {
    return;
  }
  event.preventDefault();
  if (target.matches("input")) {
    target.focus();
  } else {
    target.click();
  }
}

function findShortcutTarget(key) {
  if (key === "/") {
    return find("input[type=search]");
  }
  return findAll("[data-key]").find((element) => element.dataset.key === key);
}

// The current page

/** Return the current page's path and query. In a single-file report, both are in the URL's fragment. */
function currentLocation() {
  const isSingleFile = find("#pages") !== null;
  const url = isSingleFile ? location.hash : location.pathname + location.search;
  const [path, query = ""] = url.split(/\?(.*)/); // This splits at the first question mark only.
  return { path, query: new URLSearchParams(query) };
}

// Setting up a page's content

function showLocalTime(element) {
  const date = new Date(element.dateTime);
  const format = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
  if (date.getFullYear() !== new Date().getFullYear()) {
    format.year = "numeric";
  }
  element.textContent = date.toLocaleString(undefined, format);
}

/** This runs when the page loads, and again whenever the content of <main> is replaced. */
function setUpContent() {
  findAll("time").forEach(showLocalTime);
  for (const select of findAll(".filters select")) {
    select.onchange = () => select.form.requestSubmit();
  }
  document.dispatchEvent(new Event("contentready")); // The other scripts set up their own pages on this.
}

// Navigation in a single-file report

/** Decode the embedded pages: base64 of gzipped JSON, which maps each page's name to its title and HTML. */
function decompressPages(element) {
  const bytes = Uint8Array.from(atob(element.textContent), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

async function setUpSingleFileNavigation(element) {
  const pages = await decompressPages(element);
  const firstPage = [document.title.slice(0, -TITLE_SUFFIX.length), find("main").innerHTML];

  function showCurrentPage() {
    // Most pages are stored with their query in their name. Trials and their list are stored without it.
    const nameWithQuery = location.hash.slice(1);
    const nameWithoutQuery = currentLocation().path.slice(1);
    const [title, html] = pages[nameWithQuery] ?? pages[nameWithoutQuery] ?? firstPage;
    document.title = title + TITLE_SUFFIX;
    find("main").innerHTML = html;
    for (const link of findAll(".top nav a")) {
      link.ariaCurrent = link.hash === location.hash ? "page" : null;
    }
    scrollTo(0, 0);
    setUpContent();
  }

  addEventListener("hashchange", () => {
    showCurrentPage();
    find("main").focus({ preventScroll: true });
  });
  if (location.hash) {
    showCurrentPage();
  }
}

// Start-up

applySavedTheme(); // This does not wait for the content, so that the wrong theme never flashes.
document.addEventListener("click", handleClick);
document.addEventListener("keydown", handleKeyDown);
document.addEventListener("DOMContentLoaded", () => {
  setUpContent();
  const embeddedPages = find("#pages");
  if (embeddedPages) {
    setUpSingleFileNavigation(embeddedPages);
  }
});
