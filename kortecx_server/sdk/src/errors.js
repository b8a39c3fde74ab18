export class KxError extends Error {
  /**
   * @param {string} code
   * @param {string} message
   * @param {number | null} [status]
   */
  constructor(code, message, status = null) {
    super(message);
    this.name = "KxError";
    this.code = code;
    this.status = status;
  }
}

/** @param {string} message */
export const invalid = (message) => new KxError("invalid_input", message);

/**
 * @param {{ error: { code: string, message: string } }} refusal
 * @param {number | null} [status]
 */
export const refused = ({ error }, status) => new KxError(error.code, error.message, status);
