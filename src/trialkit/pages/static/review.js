// Saves grades and notes without losing any. Every action waits for the one before it, so a key that is pressed while
// a grade is being saved applies to what comes next, and a note is saved before the page moves on.

(() => {
  const DRAFT_PREFIX = "trialkit-note:";
  const NOTES = "textarea[data-draft]";
  const KEYS_IN_A_NOTE = ["Enter", "Escape", "Backspace"];

  const waitingActions = [];
  let isBusy = false;

  // Actions

  /** If an action fails, those behind it are dropped, since they were meant for a page that never came. */
  async function enqueue(action) {
    waitingActions.push(action);
    if (isBusy) {
      return;
    }
    isBusy = true;
    try {
      while (waitingActions.length > 0) {
        await waitingActions.shift()();
      }
    } catch (error) {
      const dropped = waitingActions.splice(0).length;
      showError(error.message + (dropped ? " The keys that you pressed after it were not used." : ""));
    }
    isBusy = false;
  }

  function showError(message) {
    const element = find("[data-review-error]");
    if (element) {
      element.textContent = message;
      element.hidden = false;
      element.scrollIntoView({ block: "nearest" });
    }
  }

  /** Return the server's reply, which has the `next` page to show and perhaps an `error`. */
  async function post(form, fields) {
    let response;
    try {
      // With `keepalive`, the request outlives the page. Browsers allow that only for a body of up to 64 kB.
      const body = new URLSearchParams(fields);
      const keepalive = body.toString().length < 30_000;
      response = await fetch(form.action, { method: "POST", body, keepalive, headers: { Accept: "application/json" } });
    } catch {
      throw new Error("Not saved: the server cannot be reached. Your note is kept here, so try again.");
    }
    if (response.status === 401) {
      throw new Error("Not saved: you are signed out. Your note is kept here, so reload the page and sign in.");
    }
    if (!response.headers.get("Content-Type")?.startsWith("application/json")) {
      throw new Error(`Not saved: ${await response.text()}`);
    }
    return response.json();
  }

  async function saveGrade(form, grade) {
    await saveNotes();
    const fields = new FormData(form);
    fields.set("grade", grade);
    fields.delete("note"); // It is saved already, and this page's copy may be older than another tab's.
    const reply = await post(form, fields);
    if (reply.next) {
      await showPage(find("[data-review-queue]") ? reply.next : location.href);
    }
    if (reply.error) {
      throw new Error(reply.error);
    }
  }

  /** Replace the page's content. A real navigation would lose the keys that are pressed meanwhile. */
  async function showPage(url) {
    const response = await fetch(url);
    await saveNotes();
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (response.redirected || !page.querySelector("main")) {
      location.assign(url);
      return;
    }

    const trialBefore = find("[name=trial]")?.value;
    const focusedDraft = document.activeElement.dataset.draft;
    find("main").replaceChildren(...page.querySelector("main").childNodes);
    if (new URL(url, location.href).href !== location.href) {
      history.pushState(null, "", url);
    }
    setUpContent();
    restoreDrafts();
    findAll(NOTES)
      .find((note) => note.dataset.draft === focusedDraft)
      ?.focus();
    if (find("[name=trial]")?.value !== trialBefore) {
      scrollTo(0, 0);
    }
  }

  // Notes. `defaultValue` is the text that the server has. Until the two are equal, the browser keeps a draft.

  function isUnsaved(note) {
    return note.value !== note.defaultValue;
  }

  async function saveNote(note) {
    const text = note.value;
    const { trial, score } = note.form.elements;
    const reply = await post(note.form, { trial: trial.value, score: score.value, note: text });
    if (reply.error) {
      throw new Error(reply.error);
    }
    note.defaultValue = text;
    updateDraft(note);
  }

  async function saveNotes() {
    let note;
    while ((note = findAll(NOTES).find(isUnsaved))) {
      await saveNote(note);
    }
  }

  function updateDraft(note) {
    const key = DRAFT_PREFIX + note.dataset.draft;
    if (isUnsaved(note)) {
      localStorage.setItem(key, note.value);
    } else {
      localStorage.removeItem(key);
    }
  }

  function restoreDrafts() {
    for (const note of findAll(NOTES)) {
      const draft = localStorage.getItem(DRAFT_PREFIX + note.dataset.draft);
      // A note that was sent as its page closed still has a draft, but is among the reviews by now.
      if (draft && !note.closest(".criterion").textContent.includes(draft.trim())) {
        note.value = draft;
      }
      updateDraft(note);
    }
  }

  // Keyboard

  function findShortcut(key) {
    const candidates = findAll(".criterion.active [data-review-key], a[data-review-key]");
    return candidates.find((element) => element.dataset.reviewKey === key.toLowerCase());
  }

  function activateCriterion(criterion) {
    find(".criterion.active")?.classList.remove("active");
    criterion.classList.add("active");
  }

  async function pressKey(key) {
    if (document.activeElement.matches(NOTES)) {
      typeInNote(document.activeElement, key); // It was pressed after N, before the note had the focus.
      return;
    }
    if (key === "[" || key === "]") {
      const active = find(".criterion.active");
      const neighbour = key === "[" ? active?.previousElementSibling : active?.nextElementSibling;
      if (neighbour) {
        activateCriterion(neighbour);
        neighbour.scrollIntoView({ block: "nearest" });
      }
      return;
    }

    const target = findShortcut(key);
    if (target?.matches("a")) {
      await followLink(target.href);
    } else if (target?.matches("button")) {
      await saveGrade(target.form, target.value);
    } else if (target) {
      target.focus();
      target.setSelectionRange(target.value.length, target.value.length);
    }
  }

  function typeInNote(note, key) {
    if (key === "Enter" || key === "Escape") {
      note.blur();
    } else {
      note.value = key === "Backspace" ? note.value.slice(0, -1) : note.value + key;
      updateDraft(note);
    }
  }

  async function followLink(url) {
    await saveNotes();
    await showPage(url);
  }

  function handleKey(event) {
    if (event.metaKey || ((event.ctrlKey || event.altKey) && !"[]".includes(event.key)) || event.isComposing) {
      return; // Many keyboards need Alt or AltGr for the brackets.
    }
    if (event.target.matches(NOTES) && event.key === "Enter" && !event.shiftKey) {
      event.preventDefault();
      event.target.blur();
      return;
    }
    if (!find("[data-review-queue]") || isTyping() || event.repeat) {
      return;
    }
    const isShortcut = findShortcut(event.key) || "[]".includes(event.key);
    const mayBeForLater = isBusy && (event.key.length === 1 || KEYS_IN_A_NOTE.includes(event.key));
    if (isShortcut || mayBeForLater) {
      event.preventDefault();
      enqueue(() => pressKey(event.key));
    }
  }

  // Start-up

  document.addEventListener("keydown", handleKey);

  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-review-key]");
    if (link && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
      event.preventDefault();
      enqueue(() => followLink(link.href));
    } else if (event.detail > 1 && event.target.closest("[data-grade-form] button")) {
      event.preventDefault(); // The second click of a double click would land on the next trial.
    }
  });

  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (form.matches("[data-grade-form]")) {
      event.preventDefault();
      const grade = new FormData(form, event.submitter).get("grade");
      enqueue(() => saveGrade(form, grade));
    }
  });

  document.addEventListener("input", (event) => {
    if (event.target.matches(NOTES)) {
      updateDraft(event.target);
    }
  });

  document.addEventListener("focusin", (event) => {
    const criterion = event.target.closest("[data-review-queue] .criterion");
    if (criterion) {
      activateCriterion(criterion);
    }
  });

  document.addEventListener("focusout", (event) => {
    if (event.target.matches(NOTES) && isUnsaved(event.target)) {
      enqueue(saveNotes);
    }
  });

  // This is the last event that a page is sure to get, so the notes cannot wait for their turn.
  document.addEventListener("visibilitychange", () => {
    if (document.hidden) {
      for (const note of findAll(NOTES).filter(isUnsaved)) {
        saveNote(note).catch((error) => showError(error.message));
      }
    }
  });

  addEventListener("popstate", () => {
    if (find("[data-review-queue]")) {
      enqueue(() => followLink(location.href));
    }
  });

  document.addEventListener("DOMContentLoaded", restoreDrafts);
})();
