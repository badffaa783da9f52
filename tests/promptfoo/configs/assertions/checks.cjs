module.exports = async (output, context) => output === context.vars.out;
