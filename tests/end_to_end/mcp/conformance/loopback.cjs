// Preloaded into server-everything, which has no option to listen on one interface.
const { Server } = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, Number(port), "127.0.0.1", rest.find((each) => typeof each === "function"));
};
