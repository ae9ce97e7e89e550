//! The W3C `tracestate` of recent traces. It is kept apart from the contexts, which every request
//! copies many times. A trace shares its slot with others, and the latest has it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use opentelemetry::trace::{TraceId, TraceState};

const SLOTS: usize = 4096;
/// As much as the W3C asks a system to pass on.
const STATE_BYTES_MAX: usize = 512;

type StateSlot = Option<Box<(TraceId, TraceState)>>;

static STATES: Mutex<Vec<StateSlot>> = Mutex::new(Vec::new());

fn slots() -> MutexGuard<'static, Vec<StateSlot>> {
    STATES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn place(trace: TraceId) -> usize {
    u128::from_be_bytes(trace.to_bytes()) as usize % SLOTS
}

pub fn keep(trace: TraceId, header: &str) {
    if (1..=STATE_BYTES_MAX).contains(&header.len())
        && let Ok(state) = header.parse()
    {
        let mut slots = slots();
        slots.resize(SLOTS, None);
        slots[place(trace)] = Some(Box::new((trace, state)));
    }
}

pub fn of(trace: TraceId) -> TraceState {
    let slots = slots();
    let kept = slots.get(place(trace)).and_then(Option::as_ref).filter(|kept| kept.0 == trace);
    kept.map_or(TraceState::NONE, |kept| kept.1.clone())
}
