// The live use of processors and memory, for the VMs that are on the screen.

import { pause, route } from "./api.js";
import { paced } from "./collection.js";
import { element } from "./dom.js";
import { mebibytes, size } from "./text.js";

const SAMPLES = 30;
const REOPEN_MS_MAX = 15000;
const RETRY_MS = 5000;
const SVG = "http://www.w3.org/2000/svg";

/** The two figures of one VM, as the elements `processor` and `memory`. */
class Gauges {
  #line = document.createElementNS(SVG, "polyline");
  #area = document.createElementNS(SVG, "polygon");
  #bar = element("span");
  #percent = element("span", { class: "figure" }, "–");
  #bytes = element("span", { class: "figure" }, "–");
  #shares = [];
  #last = null;

  constructor(vm) {
    const chart = document.createElementNS(SVG, "svg");
    chart.setAttribute("viewBox", `0 -5 ${SAMPLES - 1} 110`);
    chart.setAttribute("preserveAspectRatio", "none");
    chart.ariaHidden = true;
    chart.append(this.#area, this.#line);
    this.vm = vm;
    this.processor = element("span", { class: "gauge processor" }, chart, this.#percent);
    this.memory = element("span", { class: "gauge memory" }, element("span", { class: "bar" }, this.#bar), this.#bytes);
  }

  take(sample) {
    const last = this.#last;
    const bytes = sample.resident_bytes;
    this.#last = sample;
    this.#bytes.textContent = bytes === null ? "–" : `${size(bytes)} of ${mebibytes(this.vm.memory_mib)}`;
    this.#bar.style.width = `${Math.min((100 * bytes) / 2 ** 20 / this.vm.memory_mib, 100)}%`;
    if (sample.processor_ms === null) return this.#draw([], "–");
    if (!last || last.processor_ms === null) return;
    // A VM that has got a new process counts from zero again.
    const usedMs = sample.processor_ms - last.processor_ms;
    const elapsedMs = Date.parse(sample.time) - Date.parse(last.time);
    if (usedMs < 0 || elapsedMs <= 0) return;
    const percent = (100 * usedMs) / elapsedMs;
    const share = Math.min(percent / this.vm.vcpus, 100);
    this.#draw([...this.#shares, share].slice(-SAMPLES), `${Math.round(percent)}%`);
  }

  #draw(shares, text) {
    const left = SAMPLES - shares.length;
    const points = shares.map((share, index) => `${left + index},${100 - share}`).join(" ");
    this.#shares = shares;
    this.#line.setAttribute("points", points);
    this.#area.setAttribute("points", `${left},100 ${points} ${SAMPLES - 1},100`);
    this.#percent.textContent = text;
  }
}

/** Has one stream open while the page is visible, until the signal aborts. */
export class Usage {
  #session;
  #signal;
  #onSample;
  #gauges = new Map();
  #wanted = "";
  #stream = null;
  #reopen;

  constructor(session, signal, onSample = () => {}) {
    this.#session = session;
    this.#signal = signal;
    this.#onSample = onSample;
    this.#reopen = paced(() => void this.#follow(), REOPEN_MS_MAX, signal);
    document.addEventListener("visibilitychange", () => this.#adjust(), { signal });
  }

  watch(vms) {
    const gaugesOf = (vm) => Object.assign(this.#gauges.get(vm.id) ?? new Gauges(vm), { vm });
    this.#gauges = new Map(vms.map((vm) => [vm.id, gaugesOf(vm)]));
    this.#adjust();
  }

  of(vm) {
    return this.#gauges.get(vm.id);
  }

  #adjust() {
    const wanted = document.hidden || !this.#session.isLive ? "" : [...this.#gauges.keys()].join(",");
    if (wanted === this.#wanted) return;
    this.#wanted = wanted;
    if (wanted) this.#reopen();
    else this.#stream?.abort();
  }

  async #follow() {
    this.#stream?.abort();
    this.#stream = new AbortController();
    const signal = AbortSignal.any([this.#signal, this.#stream.signal]);
    while (this.#wanted && !signal.aborted) {
      // Whatever ends this stream for good also ends that of the events, and is shown there.
      await this.#read(signal).catch(() => {});
      await pause(RETRY_MS, signal);
    }
  }

  async #read(signal) {
    const path = route`/v1/usage?follow=true&vms=${this.#wanted}`;
    for await (const sample of await this.#session.api.stream(path, signal)) {
      this.#gauges.get(sample.vm)?.take(sample);
      this.#onSample(sample);
    }
  }
}
