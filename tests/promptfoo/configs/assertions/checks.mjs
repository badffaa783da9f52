export const isLong = (output) => ({ pass: output.length > 5, score: 0.5, reason: "too short" });
