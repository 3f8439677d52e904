// @ts-check
// A mock of a hosted Stellar node: slow, rationed, and with a ledger every five seconds.
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { END_OF_LEDGER, chainMethods, cursor, hashOf } from './chain-node.mjs';

/** Calls in any one second. */
export const ALLOWANCE = 10;
const LATENCY_MS = 300;
const LEDGER_MS = 5000;

/** @typedef {{startLedger?: number, pagination: {cursor?: string, limit: number}}} EventsQuery */
/** @typedef {{ledger: number, id: string, txHash: string, paidAt: number}} Payment */

export class RationedNode {
  /** In the order of their escrows' numbers. @type {Payment[]} */
  payments = [];
  served = 0;
  refused = 0;
  /** How often a payment was fetched. */
  fetches = 0;

  #began = performance.now();
  #methods = chainMethods(1);
  /** When the calls of the last second came. @type {number[]} */
  #recent = [];

  get #latestLedger() {
    return 1 + Math.floor((performance.now() - this.#began) / LEDGER_MS);
  }

  /** Releases the next escrow. The hash is known at once, and is listed when its ledger closes. */
  pay() {
    const number = this.payments.length + 1;
    const ledger = this.#latestLedger + 1;
    const id = cursor(ledger, number << 12);
    this.payments.push({ ledger, id, txHash: hashOf(number), paidAt: performance.now() });
    return number;
  }

  /** @type {import('node:http').RequestListener} */
  listener = async (request, response) => {
    const { method, params } = /** @type {{method: string, params: any}} */ (await json(request));
    const isServed = this.#admit();
    await sleep(LATENCY_MS);

    if (isServed) {
      response.end(JSON.stringify({ jsonrpc: '2.0', id: 1, result: this.#answer(method, params) }));
    } else {
      response.writeHead(429).end();
    }
  };

  #admit() {
    const now = performance.now();
    this.#recent = this.#recent.filter((at) => now - at < 1000);
    if (this.#recent.length >= ALLOWANCE) {
      this.refused++;
      return false;
    }

    this.#recent.push(now);
    this.served++;
    return true;
  }

  /** @param {string} method @param {any} params */
  #answer(method, params) {
    const range = { oldestLedger: 1, latestLedger: this.#latestLedger };
    switch (method) {
      case 'getNetwork':
        return this.#methods.getNetwork();
      case 'getHealth':
        return { status: 'healthy', ...range };
      case 'getEvents':
        return { ...this.#page(params, range.latestLedger), ...range };
      case 'getTransaction':
        return { ...this.#transaction(params.hash), ...range };
      default:
        return { ...this.#methods.getLedgerEntries(params), ...range };
    }
  }

  /** @param {EventsQuery} query @param {number} latestLedger */
  #page({ startLedger = 1, pagination }, latestLedger) {
    const after = pagination.cursor ?? cursor(startLedger, 0);
    const events = this.payments
      .filter((payment) => payment.id > after && payment.ledger <= latestLedger)
      .slice(0, pagination.limit);
    const end = events[pagination.limit - 1]?.id ?? cursor(latestLedger, END_OF_LEDGER);
    return { events, cursor: end };
  }

  /** @param {string} hash */
  #transaction(hash) {
    const payment = this.payments.find(({ txHash }) => txHash === hash);
    if (!payment) return { status: 'NOT_FOUND' };

    this.fetches++;
    return { ...this.#methods.getTransaction({ hash }), ledger: payment.ledger };
  }
}
