// Preloaded into the peers, to keep them on loopback: supergateway has no option for its host.
const { Server } = require("node:net");

const { listen } = Server.prototype;
Server.prototype.listen = function (where, ...rest) {
  const callback = rest.find((each) => typeof each === "function");
  return listen.call(this, { port: Number(where.port ?? where), host: "127.0.0.1" }, callback);
};
