// The API's names and values, in the words of the people who read the page.

/** @type {Record<string, string>} */
const FIELDS = {
  lockStatus: 'State',
  deliveryStatus: "Delivery's status",
  deliveryId: 'Delivery',
  escrowId: 'Escrow',
  userId: 'Customer',
  driverId: 'Driver',
  payerAmount: 'Back to the payer',
  payeeAmount: 'To the payee',
  feeAmount: 'Fee',
  assetIssuer: 'Issuer',
  contractId: 'Contract',
  onChainId: 'Number in the contract',
  transactionHash: "Settlement's hash",
  fundingHash: "Funding's hash",
  fundedBy: 'Payer',
  payeeAddress: 'Payee',
  walletAddress: 'Wallet address',
  lockedAt: 'Funded',
  expiresAt: 'Expires',
  releasedAt: 'Released',
  refundedAt: 'Refunded',
  resolvedAt: 'Resolved',
  updatedAt: 'Last changed',
  resolutionNotes: 'Reason for the split',
  escrowAmount: 'Agreed amount',
  escrowAsset: 'Agreed asset',
  fundBy: 'To be funded by',
};

/** `in_progress` and `resolvedBy` as words. @param {string} name */
export const words = (name) => name.replace(/_|(?<=[a-z])(?=[A-Z\d])/g, ' ').toLowerCase();

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {string} field */
export const label = (field) => FIELDS[field] ?? capital(words(field));

const FIELD_NAMES = new RegExp(`\\b(${Object.keys(FIELDS).join('|')})\\b`, 'g');

/** @type {Record<string, string>} */
const SETTINGS = {
  STELLAR_CONTRACT_IDS: 'the contracts that this service follows',
  STELLAR_ASSETS: 'the accepted assets',
  STELLAR_RPC_URL: "the Stellar node's address",
  WEBHOOK_URL: 'the list of receivers',
  JWT_SECRET: 'the secret for tokens',
};

const SETTING_NAMES = new RegExp(Object.keys(SETTINGS).join('|'), 'g');

/** From here on, a message quotes a person. */
const QUOTATION = /who noted: |“|$/;

/** The service's text, with each field and setting called what the page calls it.
 * @param {string} text @param {Record<string, string>} [names] Where a form has its own name for one. */
export function plain(text, names = {}) {
  const end = text.search(QUOTATION);
  const reworded = text
    .slice(0, end)
    .replace('that updatedAt', 'it was last read')
    .replace(FIELD_NAMES, (field) => `“${names[field] ?? label(field)}”`)
    .replace(SETTING_NAMES, (setting) => SETTINGS[setting] ?? setting)
    .replaceAll('in_progress', words);

  return capital(reworded) + text.slice(end);
}

/** A failure as a sentence. @param {unknown} error @param {Record<string, string>} [names] */
export const explain = (error, names) =>
  `${plain(error instanceof Error ? error.message : String(error), names).replace(/\.$/, '')}.`;

/** @param {string | null} [timestamp] */
export const time = (timestamp) => timestamp?.slice(0, 19).replace('T', ' ');

/** @param {string | null} [timestamp] */
export const utc = (timestamp) => timestamp && `${time(timestamp)} UTC`;

/** @param {number} seconds */
export function duration(seconds) {
  const units = Object.entries({ d: 86_400, h: 3600, min: 60 });
  const [unit, size] = units.find(([, size]) => seconds >= size) ?? ['s', 1];
  return `${Math.floor(seconds / size)} ${unit}`;
}

/** Works on the text, so that no digit is rounded. @param {string} amount @param {number} [places] At least so many. */
export function figure(amount, places = 0) {
  const [whole = '', fraction = ''] = amount.split('.');
  const decimals = fraction.padEnd(places, '0');
  return whole.replace(/\B(?=(\d{3})+$)/g, ',').replace('-', '−') + (decimals && `.${decimals}`);
}

/** @param {string} amount @param {string | null} [asset] */
export const money = (amount, asset) => `${figure(amount)} ${asset ?? '(no asset)'}`;

/** Enough of an address to tell it from another. @param {string} address */
export const short = (address) => (address.length > 12 ? `${address.slice(0, 5)}…${address.slice(-5)}` : address);

/** @param {{userId: string, role: string}} caller */
export const who = ({ userId, role }) => `${userId} (${role})`;

export const STATES = ['pending', 'locked', 'disputed', 'expired', 'released', 'refunded', 'resolved'];

/** How many there are, from the first page. @param {unknown[]} items @param {string | null} nextCursor */
export const counted = (items, nextCursor) => (nextCursor && items.length ? `${items.length}+` : items.length);

/** The service holds a corrected escrow against the chain, and calls it "the books".
 * It also blames "the transaction" for every difference, but only a cause that starts with "it" is about one.
 * @param {string} message @param {string} name What to call it instead. */
export const aboutCorrection = (message, name) =>
  message
    .replace(/^The transaction does not match: (?!its? )/, `${capital(name)} cannot be accepted: `)
    .replace(/(the contract stores .*?)the books(')?/i, (_, start, own) => `${start}${name}${own ? "'s" : ''}`);
