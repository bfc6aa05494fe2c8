// Old syntax and no imports, so that any Node gets as far as the version check.
module.exports = function launch(command, load) {
  if (parseInt(process.versions.node, 10) >= 26) return load();
  console.error(command + ' needs Node.js 26 or later, and this is ' + process.versions.node + '.');
  process.exit(1);
};
