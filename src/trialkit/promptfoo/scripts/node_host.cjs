// Runs a config's JavaScript for trialkit. process.py describes the protocol.
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");
const fs = require("node:fs");
const { createRequire } = require("node:module");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const vm = require("node:vm");
const { Worker, isMainThread, workerData } = require("node:worker_threads");

const HEARTBEAT_MS = 250;
const MAX_PRINTED_CHARACTERS = 20000;
const MAX_COMPILED_FUNCTIONS = 1000;

const currentCall = new AsyncLocalStorage();
const compiledFunctions = new Map();
const loadedModules = new Map();
const instances = new Map();

function serve() {
  const [maxBlockedSeconds, marker, parentId] = process.argv.slice(2);
  const write = process.stdout.write.bind(process.stdout);
  const send = (answer) => {
    const line = `${marker}${JSON.stringify(answer)}\n`;
    return new Promise((resolve) => write(line, resolve));
  };
  startWatchdog(Number(parentId), Number(maxBlockedSeconds));
  capturePrinting(process.stdout);
  capturePrinting(process.stderr);

  // An error in a timer or in a forgotten promise fails the call that made it, and leaves the other calls alone.
  process.on("uncaughtException", (error) => currentCall.getStore()?.reject(error));

  // Calls begin one at a time, so that if one of them kills the process, those behind it are known to be innocent.
  let turn = Promise.resolve();
  const begin = async (request) => {
    await send({ id: request.id, started: true });
    answer(request, send);
    await new Promise(setImmediate);
  };
  readLines((line) => {
    turn = turn.then(() => begin(JSON.parse(line)));
  });
  process.stdin.on("end", exitWithChildren);
}

// Node's readline also breaks lines at characters that JSON leaves unescaped, such as U+2028.
function readLines(onLine) {
  let unfinished = "";
  process.stdin.setEncoding("utf8");
  process.stdin.on("data", (chunk) => {
    const lines = chunk.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    lines.forEach(onLine);
  });
}

async function answer(request, send) {
  const call = { printed: "", began: false };
  const run = async () => {
    const target = await findFunction(request);
    call.began = true;
    return target(...request.arguments.map(restoreProviderId));
  };
  try {
    const value = await new Promise((resolve, reject) => {
      call.reject = reject;
      currentCall.run(call, () => run().then(resolve, reject));
    });
    send({ id: request.id, value: keepMissingOutput(value), printed: call.printed });
  } catch (error) {
    send({ id: request.id, error: String(error), raised: call.began, printed: call.printed });
  }
}

// JSON would turn `{ output: undefined }` into `{}`, which looks like an answer.
function keepMissingOutput(value) {
  const isMissing = value instanceof Object && "output" in value && value.output === undefined;
  return isMissing ? { ...value, output: null } : value;
}

// In an assertion's context, promptfoo's `provider.id` is a method, which JSON cannot carry.
function restoreProviderId(value) {
  if (value?.providerResponse && typeof value.provider?.id === "string") {
    const { id } = value.provider;
    value.provider.id = () => id;
  }
  return value;
}

async function findFunction(request) {
  if (request.body !== undefined) {
    const compiled = compile(request);
    return (...values) => compiled(...values, processFor(request.folder));
  }
  const exported = await findExport(request);
  if (request.method === undefined) {
    return exported;
  }
  const key = JSON.stringify([request.file, request.name, request.options]);
  if (!instances.has(key)) {
    instances.set(key, new exported(request.options));
  }
  return (...values) => instances.get(key)[request.method](...values);
}

function compile({ parameters, body, returnsLast }) {
  const key = `${parameters} ${returnsLast}\n${body}`;
  if (!compiledFunctions.has(key)) {
    if (compiledFunctions.size >= MAX_COMPILED_FUNCTIONS) {
      compiledFunctions.clear();
    }
    compiledFunctions.set(key, new Function(...parameters, "process", returnsLast ? returnLastStatement(body) : body));
  }
  return compiledFunctions.get(key);
}

// A semicolon ends a statement if the code up to it compiles, and it is not in a comment that would hide a stray ")".
function returnLastStatement(code) {
  for (let index = code.lastIndexOf(";"); index > 0; index = code.lastIndexOf(";", index - 1)) {
    const statements = code.slice(0, index + 1);
    if (compiles(statements) && !compiles(`${statements})`)) {
      return `${statements} return ${code.slice(index + 1)}`;
    }
  }
  return code;
}

function compiles(body) {
  try {
    new Function(body);
    return true;
  } catch {
    return false;
  }
}

// Inline code has no `require`. In promptfoo it uses `process.mainModule.require` instead.
function processFor(folder) {
  return new Proxy(process, {
    get: (target, name) =>
      name === "mainModule" ? { require: createRequire(path.join(folder, "inline.js")) } : target[name],
  });
}

async function findExport({ file, name }) {
  const version = fs.statSync(file).mtimeMs;
  if (loadedModules.get(file)?.version !== version) {
    loadedModules.set(file, { version, loading: loadModule(file, version) });
  }
  const namespace = await loadedModules.get(file).loading;
  const main = namespace.default?.default ?? namespace.default;
  const candidates = name ? [main?.[name], namespace[name]] : [main];
  const found = candidates.find((candidate) => typeof candidate === "function");
  if (!found) {
    throw new Error(`${path.basename(file)} does not export ${name ? `a function "${name}"` : "a function"}`);
  }
  return found;
}

async function loadModule(file, version) {
  delete require.cache[file];
  try {
    return await import(`${pathToFileURL(file)}?version=${version}`);
  } catch (error) {
    // promptfoo also accepts a CommonJS file in a package whose type is "module".
    if (file.endsWith(".js") && /(require|module|exports|__dirname|__filename) is not defined/.test(error.message)) {
      return { default: loadAsCommonJs(file) };
    }
    throw error;
  }
}

function loadAsCommonJs(file) {
  const module = { exports: {} };
  const names = ["module", "exports", "require", "__dirname", "__filename"];
  const wrapper = vm.compileFunction(fs.readFileSync(file, "utf8"), names, { filename: file });
  wrapper(module, module.exports, createRequire(file), path.dirname(file), file);
  return module.exports;
}

function capturePrinting(stream) {
  stream.write = (text, ...rest) => {
    const call = currentCall.getStore();
    if (call && call.printed.length < MAX_PRINTED_CHARACTERS) {
      call.printed += text;
    }
    rest.find((argument) => typeof argument === "function")?.();
    return true;
  };
}

// Code in an endless loop never sees its input close, so another thread watches over the process.
function startWatchdog(parentId, maxBlockedSeconds) {
  const missedBeats = new Int32Array(new SharedArrayBuffer(4));
  setInterval(() => Atomics.store(missedBeats, 0, 0), HEARTBEAT_MS).unref();
  new Worker(__filename, { workerData: { parentId, maxBlockedSeconds, missedBeats } }).unref();
}

function watch({ parentId, maxBlockedSeconds, missedBeats }) {
  setInterval(() => {
    if (!isRunning(parentId)) {
      exitWithChildren();
    }
    if (Atomics.add(missedBeats, 0, 1) * HEARTBEAT_MS > maxBlockedSeconds * 1000) {
      fs.writeSync(2, `JavaScript ran for ${maxBlockedSeconds} seconds without a pause. Is there an endless loop?\n`);
      exitWithChildren();
    }
  }, HEARTBEAT_MS);
}

function isRunning(processId) {
  try {
    return process.kill(processId, 0);
  } catch {
    return false;
  }
}

function exitWithChildren() {
  try {
    process.kill(-process.pid, "SIGKILL");
  } catch {
    // This process leads no group on Windows, or when a version manager has started it.
    process.kill(process.pid, "SIGKILL");
  }
}

if (isMainThread) {
  serve();
} else {
  watch(workerData);
}
