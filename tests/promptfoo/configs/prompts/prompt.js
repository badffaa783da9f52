module.exports = ({ vars }) => `JavaScript on ${vars.topic}`;
