//! Protobuf's JSON mapping, with etcd's options.

use bytes::Bytes;
use prost::Message;
use prost_reflect::{DeserializeOptions, DynamicMessage, MessageDescriptor, SerializeOptions};
use tonic::Status;

const READING: DeserializeOptions = DeserializeOptions::new().deny_unknown_fields(false);
const WRITING: SerializeOptions = SerializeOptions::new().use_proto_field_name(true);

pub fn to_protobuf(json: &[u8], descriptor: &MessageDescriptor) -> Result<Vec<u8>, Status> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let message =
        DynamicMessage::deserialize_with_options(descriptor.clone(), &mut reader, &READING);
    message.map(|message| message.encode_to_vec()).map_err(|error| {
        Status::invalid_argument(format!("the body is not a valid {}: {error}", descriptor.name()))
    })
}

pub fn from_protobuf(encoded: Bytes, descriptor: &MessageDescriptor) -> Result<Vec<u8>, Status> {
    let internal = |error: &dyn std::error::Error| Status::internal(error.to_string());
    let message = DynamicMessage::decode(descriptor.clone(), encoded).map_err(|e| internal(&e))?;
    let mut writer = serde_json::Serializer::new(Vec::new());
    message.serialize_with_options(&mut writer, &WRITING).map_err(|e| internal(&e))?;
    Ok(writer.into_inner())
}

pub fn from_status(status: &Status) -> Vec<u8> {
    let error = serde_json::json!({ "code": status.code() as i32, "message": status.message() });
    error.to_string().into_bytes()
}

/// A stream's reply or error, in the object that says which it is.
pub fn in_stream(reply: Result<Vec<u8>, Status>) -> Vec<u8> {
    match reply {
        Ok(result) => [br#"{"result":"#, &result[..], b"}"].concat(),
        Err(status) => [br#"{"error":"#, &from_status(&status)[..], b"}"].concat(),
    }
}
