//! The list of limits. The store enforces those on prefixes and leases, and the API the rest.

use quorate_model::access::{Access, Account, ROOT};
use quorate_model::{Error, FeatureLevel, LeaseOwner, LimitBound, lease_owner};
use quorate_proto::quorate::Cluster;
use quorate_proto::quoratepb::{
    Limit, LimitKind, LimitMeasure, RemoveLimitRequest, SetLimitRequest,
};

const LIMITS_MAX: usize = 1000;
const NAME_BYTES_MAX: usize = 1024;

/// Returns the limit as it is now. Maxima that the request does not name stay as they were.
pub fn set(
    cluster: &mut Cluster,
    access: &Access,
    request: SetLimitRequest,
) -> Result<Limit, Error> {
    let mut limit = request.limit.ok_or(Error::InvalidLimit)?;
    let kind = LimitKind::try_from(limit.kind).map_err(|_| Error::InvalidLimit)?;
    let place = cluster.find_limit(kind, &limit.name);
    for (measure, max) in place.iter().flat_map(|place| &cluster.limits[*place].maxima) {
        limit.maxima.entry(*measure).or_insert(*max);
    }
    limit.maxima.retain(|measure, _| !request.lifted.contains(measure));

    let suits = |measure: &i32| kind.measures().iter().any(|own| *own as i32 == *measure);
    if !(1..=NAME_BYTES_MAX).contains(&limit.name.len())
        || limit.maxima.is_empty()
        || !limit.maxima.keys().all(suits)
    {
        return Err(Error::InvalidLimit);
    }
    check_target(access, kind, str::from_utf8(&limit.name).unwrap_or_default())?;
    // The request's bytes would keep its whole batch of entries in memory.
    limit.name = limit.name.to_vec().into();
    match place {
        Ok(place) => cluster.limits[place] = limit.clone(),
        Err(_) if cluster.limits.len() >= LIMITS_MAX => return Err(Error::TooManyLimits),
        Err(place) => cluster.limits.insert(place, limit.clone()),
    }
    Ok(limit)
}

/// A limit on a misspelt name would protect nobody.
fn check_target(access: &Access, kind: LimitKind, name: &str) -> Result<(), Error> {
    let is_root = match kind {
        LimitKind::Prefix => false,
        _ if name == ROOT => true,
        LimitKind::Role => access.roles.get(name).map(|_| false).ok_or(Error::RoleNotFound)?,
        LimitKind::User => access.accounts.get(name).ok_or(Error::UserNotFound)?.has_role(ROOT),
    };
    if is_root { Err(Error::RootHasNoLimits) } else { Ok(()) }
}

pub fn remove(cluster: &mut Cluster, request: &RemoveLimitRequest) -> Result<Limit, Error> {
    let kind = LimitKind::try_from(request.kind).map_err(|_| Error::InvalidLimit)?;
    let place = cluster.find_limit(kind, &request.name).map_err(|_| Error::LimitNotFound)?;
    Ok(cluster.limits.remove(place))
}

/// Whose a new lease is, and the maxima for that user's leases. Leases have owners even where there is
/// no limit, so that a later one counts them.
pub fn of_grant(cluster: &Cluster, non_root: Option<&Account>) -> (LeaseOwner, Vec<LimitBound>) {
    let Some(account) = non_root.filter(|_| FeatureLevel::of(cluster) >= FeatureLevel::FORMAT_2)
    else {
        return Default::default();
    };
    let bounds =
        account.limits(cluster).filter_map(|limit| LimitBound::of(limit, LimitMeasure::Leases));
    (lease_owner(&account.user.name), bounds.collect())
}

#[cfg(test)]
mod tests {
    use LimitMeasure::{Bytes, HistoryBytes, Keys, Leases};

    use super::*;

    fn request(kind: LimitKind, name: &str, maxima: &[(LimitMeasure, u64)]) -> SetLimitRequest {
        let maxima = maxima.iter().map(|(measure, max)| (*measure as i32, *max)).collect();
        let limit =
            Limit { kind: kind as i32, name: name.to_owned().into(), maxima, warn_only: false };
        SetLimitRequest { limit: Some(limit), lifted: Vec::new() }
    }

    #[test]
    fn a_change_keeps_the_maxima_that_it_does_not_name() {
        let mut cluster = Cluster::default();
        let mut change = |maxima: &[_], lifted: &[LimitMeasure]| {
            let lifted = lifted.iter().map(|measure| *measure as i32).collect();
            let request = SetLimitRequest { lifted, ..request(LimitKind::Prefix, "/a/", maxima) };
            set(&mut cluster, &Access::default(), request)
                .map(|limit| Vec::from_iter(limit.each_max()))
        };
        assert_eq!(change(&[(Keys, 1)], &[]), Ok(vec![(Keys, 1)]));
        assert_eq!(
            change(&[(Bytes, 5 << 20)], &[]),
            Ok(vec![(Bytes, 5 << 20), (Keys, 1), (HistoryBytes, 10 << 20)])
        );
        assert_eq!(change(&[], &[Bytes, Keys]), Err(Error::InvalidLimit));
        assert_eq!(change(&[(Keys, 2)], &[Bytes]), Ok(vec![(Keys, 2)]));
    }

    #[test]
    fn a_limit_that_could_not_hold_is_refused_and_leaves_no_trace() {
        let (mut cluster, access) = (Cluster::default(), Access::default());
        for (kind, name, measure, refusal) in [
            (LimitKind::Prefix, "", Keys, Error::InvalidLimit),
            (LimitKind::Prefix, &"x".repeat(1025), Keys, Error::InvalidLimit),
            (LimitKind::Prefix, "/a/", Leases, Error::InvalidLimit),
            (LimitKind::User, "nobody", Leases, Error::UserNotFound),
            (LimitKind::Role, "nobody", Leases, Error::RoleNotFound),
            (LimitKind::Role, "root", Leases, Error::RootHasNoLimits),
        ] {
            assert_eq!(
                set(&mut cluster, &access, request(kind, name, &[(measure, 1)])),
                Err(refusal)
            );
        }
        assert!(cluster.limits.is_empty());
        let add = |n: usize| {
            set(&mut cluster, &access, request(LimitKind::Prefix, &n.to_string(), &[(Keys, 1)]))
        };
        assert_eq!((0..).map(add).position(|set| set == Err(Error::TooManyLimits)), Some(1000));
    }
}
