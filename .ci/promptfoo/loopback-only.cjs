// With telemetry off, promptfoo still sends one event to say so. This refuses every connection but to 127.0.0.1.
const net = require("node:net");

const connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...given) {
  const [first, second] = Array.isArray(given[0]) ? given[0] : given;
  const host = typeof first === "object" ? first.host : second;
  if (host === "127.0.0.1") {
    return connect.apply(this, given);
  }
  process.nextTick(() => this.destroy(new Error(`refused to connect to ${host}`)));
  return this;
};
