// The journey: ask, sign, report, submit and wait, and later release.
import { explain } from './advice.js';
import { type Escrow, EscrowService, type Funding, isRefusal } from './escrow.js';
import type { Order } from './shop.js';
import { priceOf, type Screen, show } from './view.js';
import * as wallet from './wallet.js';

export class Checkout {
  private readonly service: EscrowService;
  private readonly terms: Funding;
  private done: Screen['done'] = 0;

  constructor({ serviceUrl, token, terms }: Order) {
    this.service = new EscrowService(serviceUrl, token);
    this.terms = terms;
  }

  /** Carries on from wherever the last visit ended. */
  resume(): void {
    void this.run(async () => {
      const escrow = await this.service.find(this.terms.deliveryId);
      const sent = this.sent();
      if (sent?.call === 'fund') return this.finishPaying(sent);
      if (sent && escrow?.lockStatus === 'locked') return this.finishReleasing(escrow, sent);
      return escrow;
    });
  }

  private async pay(): Promise<Escrow | undefined> {
    await this.service.askFirst('fund', this.terms);
    const signed = await wallet.sign('fund', this.terms);
    if (!signed) return undefined;
    // The report comes before the payment, so no moment is left at which closing the tab loses it.
    await this.service.reportFunding({ ...this.terms, transactionHash: signed.hash });
    this.remember('fund', signed);
    return this.finishPaying(signed);
  }

  private async finishPaying(signed: wallet.Signed): Promise<Escrow> {
    await wallet.submit(signed);
    this.show(1, { text: 'Your payment is on its way. You can close this tab.' });
    return this.service.awaitFunding({ ...this.terms, transactionHash: signed.hash });
  }

  private async release(escrow: Escrow): Promise<Escrow> {
    await this.service.askFirst('release', { escrowId: escrow._id });
    const signed = await wallet.sign('release', this.terms);
    if (!signed) return escrow;
    this.remember('release', signed);
    return this.finishReleasing(escrow, signed);
  }

  private async finishReleasing(escrow: Escrow, signed: wallet.Signed): Promise<Escrow> {
    await wallet.submit(signed);
    this.show(2, { text: 'The money is on its way to the driver. You can close this tab.' });
    return this.service.reportRelease({ escrowId: escrow._id, transactionHash: signed.hash });
  }

  private async run(step: () => Promise<Escrow | undefined>): Promise<void> {
    this.show(this.done, { text: 'One moment…' });
    try {
      const escrow = await step();
      this.forget();
      this.offer(escrow);
    } catch (error) {
      // Only a transaction that is known to have failed may be replaced by another.
      if (isRefusal(error, 'transaction_failed')) this.forget();
      const action = { label: 'Check again', run: () => this.resume() };
      this.show(this.done, { text: 'This did not finish.', problem: explain(error, this.sent()?.hash), action });
    }
  }

  private offer(escrow: Escrow | undefined): void {
    if (!escrow || escrow.lockStatus === 'pending') {
      const action = { label: `Pay ${priceOf(this.terms)}`, run: () => this.run(() => this.pay()) };
      this.show(0, { text: 'Pay now, and a driver will be on the way.', action });
    } else if (escrow.lockStatus === 'locked') {
      const action = { label: 'Release the payment', run: () => this.run(() => this.release(escrow)) };
      this.show(2, { text: 'Your payment is held in escrow. Release it when your parcel has arrived.', action });
    } else if (escrow.lockStatus === 'released') {
      this.show(3, { text: 'The driver has been paid. Thank you!' });
    } else {
      this.show(2, { text: `This payment is ${escrow.lockStatus}.` });
    }
  }

  private show(done: Screen['done'], screen: Omit<Screen, 'done'>): void {
    this.done = done;
    show({ done, ...screen });
  }

  /** The transaction whose end the page has not seen. It outlives the tab, so that nobody pays twice. */
  private sent(): (wallet.Signed & { call: wallet.Call }) | null {
    return JSON.parse(localStorage.getItem(this.terms.deliveryId) ?? 'null');
  }

  private remember(call: wallet.Call, signed: wallet.Signed): void {
    localStorage.setItem(this.terms.deliveryId, JSON.stringify({ ...signed, call }));
  }

  private forget(): void {
    localStorage.removeItem(this.terms.deliveryId);
  }
}
