// JSON has numbers that JavaScript does not. Such a number is read in the stored JSON form, as
// `{"$kx": "int", "v": "9007199254740993"}`, which the gateway takes back as the same number.

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d+(\.\d+)?([eE][+-]?\d+)?/g;
const EXACT_MAX = 2n ** 53n;

/**
 * `JSON.parse`, except that no whole number is rounded.
 *
 * @param {string} text
 * @param {{ floats?: boolean }} [options] With `floats`, 3.0 does not turn into 3 either.
 */
export function parseJson(text, { floats = false } = {}) {
  const plain = JSON.parse(text); // which also shows that every string in it is closed
  if (!floats && !/\d{16}/.test(text)) return plain;
  const tagged = text.replace(STRING_OR_NUMBER, (token, fraction, exponent) => {
    if (token.startsWith('"')) return token;
    if (fraction || exponent) {
      const number = Number(token);
      const changes = Number.isInteger(number) || !Number.isFinite(number);
      return floats && changes ? `{"$kx":"float","v":"${token}"}` : token;
    }
    return BigInt(token.replace("-", "")) > EXACT_MAX ? `{"$kx":"int","v":"${token}"}` : token;
  });
  return JSON.parse(tagged);
}
