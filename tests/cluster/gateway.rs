use crate::harness::Cluster;

#[tokio::test]
async fn json_comes_in_leniently_and_goes_out_with_proto_names() {
    let cluster = Cluster::start(1, "").await;
    let put = cluster[0].post("/v3/kv/put", r#"{"key":"aw","value":"-_8","unknown":1}"#).await;
    assert_eq!(put.0, 200, "{put:?}");
    let range = r#"{"key":"aw==","rangeEnd":"bA==","sort_order":"DESCEND","limit":"1e1"}"#;
    let (_, found) = cluster[0].post("/v3beta/kv/range", range).await;
    let expected = r#""kvs":[{"key":"aw==","create_revision":"2","mod_revision":"2","version":"1","value":"+/8="}],"count":"1"}"#;
    assert!(found.ends_with(expected), "{found}");
    assert_eq!(cluster[0].post("/v3/maintenance/status", "").await.0, 200);
}

#[tokio::test]
async fn errors_carry_the_code_and_etcds_http_status() {
    let cluster = Cluster::start(1, "").await;
    let no_key = r#"{"code":3,"message":"etcdserver: key is not provided"}"#;
    assert_eq!(cluster[0].post("/v3/kv/put", "{}").await, (400, no_key.to_owned()));
    assert_eq!(cluster[0].post("/v3/lease/revoke", r#"{"ID":7}"#).await.0, 404);
    for path in ["/v3/kv/put", "/v3/watch"] {
        for malformed in ["{", "[]", r#"{"key":1,"create_request":1}"#] {
            assert_eq!(cluster[0].post(path, malformed).await.0, 400, "{path} {malformed}");
        }
    }
    assert_eq!(cluster[0].post("/v3/lease/grant", r#"{"TTL":"1.5"}"#).await.0, 400);
}
