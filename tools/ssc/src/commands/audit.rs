//! `audit`.

use anyhow::Result;
use ssc_attest::statements::Time;
use ssc_proto::tenant::{Audited, Request, StoreOp};

use crate::cli::Style;
use crate::host::Udom0;
use crate::output;

pub fn audit(udom0: &Udom0, style: Style) -> Result<()> {
    let entries: Vec<Audited> = udom0.call(Request::Store(StoreOp::Audit))?;
    if style.json {
        return output::json(&entries);
    }
    let row = |Audited { time, request, action, domid, cause }| {
        let domid = domid.map_or("-".into(), |domid| domid.to_string());
        let result = cause.map_or("ok".into(), |cause| cause.to_string());
        [Time(time).to_string(), request.to_string(), action.to_string(), domid, result]
    };
    output::table(["Time", "Request", "Action", "ID", "Result"], entries.into_iter().map(row))
}
