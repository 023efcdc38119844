// Where answers come from: the server, or the report that this page is.

import { Report } from "report";
import { askServer } from "server";

const embedded = JSON.parse(document.getElementById("answers").textContent);
const report = embedded && new Report(embedded);

export const isReport = Boolean(report);

/** The parts of the view that a report was computed with, and so cannot change. */
export const settings = embedded?.settings ?? {};

/** An answer has `error` if the question could not be answered, and `offline` if nobody did. */
export const ask = report ? async (topic, question) => report.answer(topic, question) : askServer;
