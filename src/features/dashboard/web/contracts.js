// What each contract holds, beside what it owes.
import { assetName } from './figures.js';
import { localTime } from './months.js';
import { aligned, card, code, hint, problem, progress, table } from './parts.js';

/** @import {Reading} from './reading.js' */
/** @import {Status} from './types.js' */

/** @param {Reading<Status>} status @param {string} zone */
export function contractsCard(status, zone) {
  const chain = status.data?.chain;
  if (!chain) return null;

  const { balances, reconciledAt, shortfalls } = chain;
  const amount = aligned(
    balances.flatMap(({ asset, balanceText, debtText }) => [
      { asset, amountText: balanceText },
      { asset, amountText: debtText },
    ]),
  );
  const list = table(
    balances,
    (row) => `${row.contractId} ${row.asset} ${row.assetIssuer}`,
    {
      Contract: (row) => [code(row.contractId), hint(assetName(row))],
      Holds: (row) => amount(row.balanceText, row.asset),
      Owes: (row) => amount(row.debtText, row.asset),
    },
    ['Holds', 'Owes'],
  );
  const body = [
    progress(status),
    problem(shortfalls > 0 && 'A contract holds less than it owes. Its discrepancy is listed under Attention.'),
    list || hint('No balance has been read from the chain yet.'),
    hint(list && 'A contract owes its unsettled escrows and its unrecorded fundings, whichever month is chosen.'),
  ];
  const asOf = hint(reconciledAt && `As of ${localTime(reconciledAt, zone)}`);
  return card('contracts', 'What the contracts hold', body, asOf);
}
