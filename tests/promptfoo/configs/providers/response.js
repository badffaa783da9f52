module.exports = (json) => json.answers[0].text;
