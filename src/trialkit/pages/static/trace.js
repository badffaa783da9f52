// A trial's page: opening the folds in its trace, and expanding a whole timeline.

/** Copy a fold's messages in from the calls that first drew them. See pages/chat_folding.py. */
function fillFold(fold) {
  const originals = new Map();
  for (const message of fold.closest(".timeline").querySelectorAll("[data-message]")) {
    originals.set(Number(message.dataset.message), message);
  }
  const list = document.createElement("ol");
  list.className = "conversation";
  for (const range of fold.dataset.repeats.split(" ")) {
    const [first, last] = range.split("-").map(Number);
    for (let number = first; number <= last; number++) {
      const copy = originals.get(number).cloneNode(true);
      delete copy.dataset.message;
      list.append(copy);
    }
  }
  fold.append(list);
  delete fold.dataset.repeats;
}

function toggleTimeline(button) {
  const shouldOpen = button.textContent === "Expand all";
  for (const row of button.closest("section").querySelectorAll(".timeline > details")) {
    row.open = shouldOpen;
  }
  button.textContent = shouldOpen ? "Collapse all" : "Expand all";
}

/** After "Show all", go to the first item that the shorter page left out. */
function scrollToRequestedPart() {
  const { query } = currentLocation();
  const part = findAll("[data-part]").find((section) => section.dataset.part === query.get("part"));
  const items = part?.querySelectorAll(".timeline > details, :scope > .conversation > li") ?? [];
  const firstNewItem = items[find("[data-first-items]")?.dataset.firstItems];
  (firstNewItem ?? part)?.scrollIntoView({ block: firstNewItem ? "center" : "start" });
}

// The toggle event does not bubble, so it is caught on its way down.
document.addEventListener(
  "toggle",
  (event) => {
    if (event.target.matches("[data-repeats][open]")) {
      fillFold(event.target);
    }
  },
  { capture: true },
);
document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-open-all]");
  if (button) {
    toggleTimeline(button);
  }
});
document.addEventListener("contentready", scrollToRequestedPart);
