//! The Events in which a controller reports that it could not create a pod. No other object says why.

use muster_api::{Time, store::EventState};
use muster_text::clip;
use serde::Deserialize;

use crate::{
    object::{Ignored, MESSAGE_BYTES, Reference},
    source::{Api, Context, Narrowing, Source},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Event {
    involved_object: Reference,
    message: String,
    first_timestamp: Option<Time>,
    last_timestamp: Option<Time>,
}

pub(crate) struct Events;

impl Source for Events {
    type State = EventState;
    type Spec = Event;
    type Status = Ignored;
    const API: Api = Api::BuiltIn("v1");
    const PLURAL: &'static str = "events";
    const NARROWING: Narrowing = Narrowing::Reason("FailedCreate");
    const FLAT: bool = true;

    fn reduce(event: Event, _: Ignored, _: EventState, context: &Context) -> EventState {
        let first_time = event.first_timestamp.or(Some(context.create_time));
        let message = event.message.trim_start_matches("(combined from similar events): ");
        EventState {
            object_uid: event.involved_object.uid,
            message: clip(message.to_owned(), MESSAGE_BYTES),
            first_time,
            last_time: event.last_timestamp.or(first_time),
        }
    }
}
