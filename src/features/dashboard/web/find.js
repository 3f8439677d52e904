// All that is on record under a name, whatever kind of name it is.
import { codeOf, ifAbsent, read } from './api.js';
import { readDelivery } from './evidence.js';

/** @import {AuditEntry, Data, Delivery, Escrow, Params, Values} from './types.js' */
/** @typedef {Data<'escrows'>['deliveries']} Deliveries */
/**
 * @typedef {object} Found
 * @property {Escrow[]} escrows
 * @property {AuditEntry[]} attempts Those that bear the name.
 * @property {string} [name] As it was sought, without the punctuation that was pasted with it.
 * @property {Deliveries} [deliveries] Those of the escrows that a list gave.
 * @property {Delivery | null} [delivery] One that has no escrow.
 * @property {Values[]} [more] The filters that may list further escrows.
 * @property {Params} [unreadable] The trail of an escrow that is stored but cannot be read.
 * @property {boolean} [isPartial] Older attempts were not searched.
 */

const MAX_ESCROWS = 20;
const MAX_ATTEMPTS = 100;
/** Each searches 100,000 entries. */
const MAX_PAGES = 10;
/** What comes along when a name is copied out of a message. `Cf` holds the invisible characters. */
const PUNCTUATION = /^[\s\p{Cf}\p{Quotation_Mark}`([<#]+|[\s\p{Cf}\p{Quotation_Mark}`)\]>.,;:!?]+$/gu;

/** @param {Params} filter @param {AbortSignal} signal */
async function search(filter, signal) {
  /** @type {AuditEntry[]} */
  const attempts = [];
  /** @type {string | null} */
  let cursor = '';
  for (let pages = 0; cursor !== null && pages < MAX_PAGES && attempts.length < MAX_ATTEMPTS; pages++) {
    /** @type {{entries: AuditEntry[], nextCursor: string | null}} */
    const page = await read('admin/audit', { ...filter, limit: MAX_ATTEMPTS, cursor }, { signal });
    attempts.push(...page.entries);
    cursor = page.nextCursor;
  }
  return { attempts, isPartial: cursor !== null };
}

/** @param {string} id */
const escrowWith = async (id) => (await read('escrow/{id}', { id }).catch(ifAbsent))?.escrow;

/** For `catch`, where an escrow that cannot be read is still named by its attempts. @param {unknown} error */
function ifUnreadable(error) {
  if (codeOf(error) !== 'invalid_record') throw error;
  return undefined;
}

/** @param {string} id @param {AbortSignal} signal @returns {Promise<Found | undefined>} */
async function byId(id, signal) {
  let escrow;
  try {
    escrow = (await escrowWith(id)) ?? (await read('escrow/delivery/{id}', { id }).catch(ifAbsent));
  } catch (error) {
    ifUnreadable(error);
    const { attempts } = await search({ deliveryId: id }, signal);
    return { escrows: [], attempts, unreadable: { escrowId: id } };
  }
  if (escrow) return { escrows: [escrow], attempts: [] };

  const [delivery, early, own] = await Promise.all([
    readDelivery(id),
    search({ deliveryId: id }, signal),
    search({ escrowId: id }, signal),
  ]);
  const attempts = [...early.attempts, ...own.attempts];
  return delivery || attempts.length ? { escrows: [], attempts, delivery } : undefined;
}

/** @param {Found} found @param {string | null | undefined} id */
const holds = (found, id) => found.escrows.some((escrow) => escrow._id === id);

/** Adds the escrows that any of these filters lists.
 * @param {Found} found @param {string[]} filters @param {AbortSignal} signal */
async function addListed(found, filters, signal) {
  for (const field of filters) {
    const filter = { [field]: found.name ?? '' };
    const list = await read('escrows', { ...filter, limit: MAX_ESCROWS }, { signal });

    found.escrows.push(...list.escrows.filter((escrow) => !holds(found, escrow._id)));
    found.deliveries = { ...found.deliveries, ...list.deliveries };
    if (list.nextCursor || list.unreadable) found.more = [...(found.more ?? []), filter];
    // The trail can be searched by these two alone.
    if (list.unreadable && ['contractId', 'transactionHash'].includes(field)) found.unreadable = filter;
  }
}

/** The only escrow of the contract that an attempt named, if that escrow's trail holds the attempt.
 * @param {AuditEntry} attempt @param {AbortSignal} signal */
async function ownerByContract({ id, contractId, requestId }, signal) {
  if (!contractId) return undefined;

  const { escrows } = await read('escrows', { contractId, limit: 2 }, { signal });
  const [escrow] = escrows;
  if (!escrow || escrows.length > 1) return undefined;

  const trail = await search({ escrowId: escrow._id, requestId }, signal);
  return trail.attempts.some((entry) => entry.id === id) ? escrow : undefined;
}

/** Adds the escrows that the attempts were about. @param {Found} found @param {AbortSignal} signal */
async function addAttempted(found, signal) {
  const strays = found.attempts.filter((attempt) => !holds(found, attempt.escrowId));
  const subject = (/** @type {AuditEntry} */ attempt) => `${attempt.escrowId} ${attempt.contractId}`;

  for (const key of [...new Set(strays.map(subject))].slice(0, MAX_ESCROWS)) {
    const attempts = strays.filter((attempt) => subject(attempt) === key);
    const [newest] = attempts;
    if (!newest) continue;

    const named = newest.escrowId && (await escrowWith(newest.escrowId).catch(ifUnreadable));
    const escrow = named || (await ownerByContract(newest, signal));
    if (!escrow) continue;

    for (const attempt of attempts) attempt.escrowId = escrow._id;
    if (!holds(found, escrow._id)) found.escrows.push(escrow);
  }
}

/** @param {Found} found */
const isEmpty = ({ escrows, attempts, delivery, unreadable }) =>
  !escrows.length && !attempts.length && !delivery && !unreadable;

/** @param {string} name @param {AbortSignal} signal @returns {Promise<Found>} */
async function findExactly(name, signal) {
  /** @type {Found} */
  const found = { name, escrows: [], attempts: [] };
  if (!/^[ -~]{1,256}$/.test(name)) return found;

  const identified = /^[0-9a-f]{24}$/i.test(name) ? await byId(name, signal) : undefined;
  if (identified) return identified;

  // A hash, a contract id or a request id has no spaces.
  const isOneWord = !name.includes(' ');
  if (isOneWord) await addListed(found, ['contractId'], signal);
  const isContract = found.escrows.length > 0;
  if (isOneWord) await addListed(found, ['transactionHash'], signal);

  if (isEmpty(found)) {
    await addListed(found, ['trackingNumber', 'payer', 'userId', 'driverId'], signal);
    if (found.escrows.length) return found;
  }
  if (isContract || !isOneWord) return found;

  // No escrow lists a refused attempt, so a hash is always sought in the trail as well.
  for (const filter of ['transactionHash', 'contractId', 'requestId']) {
    const { attempts, isPartial } = await search({ [filter]: name }, signal);
    Object.assign(found, { attempts, isPartial: found.isPartial || isPartial });
    if (attempts.length || found.escrows.length) break;
  }
  await addAttempted(found, signal);
  return found;
}

/** @param {string} pasted @param {AbortSignal} signal */
export async function find(pasted, signal) {
  const name = pasted.replace(PUNCTUATION, '');
  const found = await findExactly(name, signal);

  // The punctuation may be part of the name.
  return isEmpty(found) && name !== pasted ? findExactly(pasted, signal) : found;
}
