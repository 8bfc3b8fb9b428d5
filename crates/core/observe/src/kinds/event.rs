//! The Events in which a controller says that it could not create a pod. Nothing else gives that cause.

use muster_api::{Time, store::EventState};
use muster_text::clip;
use serde::Deserialize;

use crate::{
    fold::{Api, Life, Narrowing, Reduce},
    object::{MESSAGE_BYTES, Unread},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Event {
    involved_object: Involved,
    message: String,
    first_timestamp: Option<Time>,
    last_timestamp: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Involved {
    uid: String,
}

impl Reduce for EventState {
    const API: Api = Api::BuiltIn("/api/v1");
    const PLURAL: &'static str = "events";
    const NARROWING: Narrowing = Narrowing::Reason("FailedCreate");
    const FLAT: bool = true;
    type Spec = Event;
    type Status = Unread;

    fn reduce(event: Event, _: Unread, _: Self, life: &Life) -> Self {
        let first_time = event.first_timestamp.or(Some(life.create_time));
        let message = event.message.trim_start_matches("(combined from similar events): ");
        Self {
            object_uid: event.involved_object.uid,
            message: clip(message.to_owned(), MESSAGE_BYTES),
            first_time,
            last_time: event.last_timestamp.or(first_time),
        }
    }
}
