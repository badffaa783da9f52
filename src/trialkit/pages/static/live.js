// Keeps a page up to date while a run is in progress, and keeps a double click from submitting a form twice.

const MIN_POLL_INTERVAL_MS = 700;
const MAX_RETRY_INTERVAL_MS = 5000;
const POLL_TIMEOUT_MS = 10_000;
const RELOAD_TIMEOUT_MS = 120_000;
const DOUBLE_CLICK_MS = 2000;

/** Fetch a URL, and throw unless the server answers in time and with success. */
async function fetchOrThrow(url, timeout) {
  const response = await fetch(url, { signal: AbortSignal.timeout(timeout) });
  if (!response.ok) {
    throw new Error(`${url} gave ${response.status}`);
  }
  return response;
}

/** Replace the page's content, keeping the focus, what is unfolded, and where each table is scrolled to. */
function replaceLiveContent(newMain) {
  const focusable = "main :is(a, button, summary)";
  const focusedIndex = findAll(focusable).indexOf(document.activeElement);
  const scrollPositions = findAll(".scroll").map((table) => [table.scrollLeft, table.scrollTop]);
  const wasOpen = findAll("main details").map((details) => details.open);

  find("main").replaceChildren(...newMain.childNodes);
  const folds = findAll("main details");
  if (folds.length === wasOpen.length) {
    folds.forEach((details, index) => (details.open = wasOpen[index]));
  }
  findAll(focusable)[focusedIndex]?.focus({ preventScroll: true });
  findAll(".scroll").forEach((table, index) => table.scrollTo(...(scrollPositions[index] ?? [0, 0])));
  setUpContent();
}

/** Reload a `data-live` page if the store has changed, and a `data-waiting` page always. Return the version shown. */
async function updateLivePage(changesUrl, shownVersion) {
  const latestVersion = await (await fetchOrThrow(changesUrl, POLL_TIMEOUT_MS)).text();
  if (latestVersion === shownVersion && !find("[data-waiting]")) {
    return shownVersion;
  }
  const response = await fetchOrThrow(location.href, RELOAD_TIMEOUT_MS);
  if (response.redirected) {
    location.replace(response.url);
    return shownVersion;
  }
  const newDocument = new DOMParser().parseFromString(await response.text(), "text/html");
  if (isTyping()) {
    return shownVersion;
  }
  replaceLiveContent(newDocument.querySelector("main") ?? find("main").cloneNode(true));
  return latestVersion;
}

function showConnectionLost() {
  if (!find(".connection-lost")) {
    const notice = document.createElement("p");
    notice.className = "connection-lost";
    notice.role = "alert";
    notice.textContent = "This page cannot be updated, and may be out of date. Trying again…";
    document.body.append(notice);
  }
}

async function pollForChanges(changesUrl, initialVersion) {
  let shownVersion = initialVersion;
  let failures = 0;
  while (find("[data-live], [data-waiting]")) {
    const startedAt = Date.now();
    if (!document.hidden && !isTyping()) {
      try {
        shownVersion = await updateLivePage(changesUrl, shownVersion);
        failures = 0;
        find(".connection-lost")?.remove();
      } catch {
        failures += 1;
        showConnectionLost();
      }
    }
    // A page that is slow to build is polled less often, and so is a server that keeps failing.
    const delay = failures
      ? Math.min(MAX_RETRY_INTERVAL_MS, failures * MIN_POLL_INTERVAL_MS)
      : Math.max(MIN_POLL_INTERVAL_MS, 3 * (Date.now() - startedAt));
    await new Promise((resolve) => setTimeout(resolve, delay));
  }
}

let lastSubmissionTime = -Infinity;

function ignoreSecondSubmission(event) {
  if (!event.target.matches("[data-submit-once]")) {
    return;
  }
  if (Date.now() - lastSubmissionTime < DOUBLE_CLICK_MS) {
    event.preventDefault();
  } else {
    lastSubmissionTime = Date.now();
  }
}

/** The second click of a double click may land on the page that the first one loaded, where Stop is "Stop now". */
function ignoreSecondClick(event) {
  if (event.detail > 1 && event.target.closest("[data-submit-once] button")) {
    event.preventDefault();
  }
}

document.addEventListener("submit", ignoreSecondSubmission);
document.addEventListener("click", ignoreSecondClick);
document.addEventListener("DOMContentLoaded", () => {
  const { changes, version } = document.body.dataset;
  if (changes) {
    pollForChanges(changes, version);
  }
});
