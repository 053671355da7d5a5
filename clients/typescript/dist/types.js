// What a gateway takes and gives.
/** A refusal, or no answer. A tool's own failure is not one: it is in the call's `error`. */
export class ToolfleetError extends Error {
  name = "ToolfleetError";
  code;
  retryable;
  /** Either finds the call again after `outcome_unknown`, without running it a second time. */
  callId;
  idempotencyKey;
  constructor({ code, message, retryable }) {
    super(message);
    this.code = code;
    this.retryable = retryable;
  }
}
