//! Alarms, and the commands that each one blocks.

use quorate_model::Error;
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{AlarmMember, AlarmRequest, AlarmType, TxnRequest};
use quorate_proto::quorate::command::Kind;

/// Raises or clears an alarm, and returns it as the reply lists it.
pub fn change(alarms: &mut Vec<AlarmMember>, request: AlarmRequest) -> Option<AlarmMember> {
    let alarm = AlarmMember { member_id: request.member_id, alarm: request.alarm };
    let order = |alarm: &AlarmMember| (alarm.alarm, alarm.member_id);
    match (request.action(), alarms.binary_search_by_key(&order(&alarm), order)) {
        _ if alarm.alarm() == AlarmType::None => return None,
        (AlarmAction::Activate, Ok(_)) => {}
        (AlarmAction::Activate, Err(place)) => alarms.insert(place, alarm),
        (AlarmAction::Deactivate, Ok(place)) => drop(alarms.remove(place)),
        (AlarmAction::Deactivate, Err(_)) | (AlarmAction::Get, _) => return None,
    }
    Some(alarm)
}

pub fn check(alarms: &[AlarmMember], command: &Kind) -> Result<(), Error> {
    let raised = |kind| alarms.iter().any(|alarm| alarm.alarm() == kind);
    let touches_data = !matches!(
        command,
        Kind::Alarm(_)
            | Kind::Auth(_)
            | Kind::Publish(_)
            | Kind::Members(_)
            | Kind::FeatureLevel(_)
            | Kind::Digest(_)
            | Kind::Archived(_)
            | Kind::SetLimit(_)
            | Kind::RemoveLimit(_)
            | Kind::QuotaCount(_)
            | Kind::Standby(_)
            | Kind::LeaseCheckpoints(_)
    );
    if raised(AlarmType::Corrupt) && touches_data {
        Err(Error::Corrupt)
    } else if raised(AlarmType::Nospace) && takes_space(command) {
        Err(Error::NoSpace)
    } else {
        Ok(())
    }
}

/// Whether the quota applies to a command. A transaction counts if any branch of it puts.
pub fn takes_space(command: &Kind) -> bool {
    match command {
        Kind::Put(_) | Kind::LeaseGrant(_) => true,
        Kind::Txn(txn) => may_put(txn),
        _ => false,
    }
}

fn may_put(txn: &TxnRequest) -> bool {
    txn.success.iter().chain(&txn.failure).any(|op| match &op.request {
        Some(Request::RequestPut(_)) => true,
        Some(Request::RequestTxn(nested)) => may_put(nested),
        _ => false,
    })
}
