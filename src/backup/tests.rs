use std::collections::BTreeMap;
use std::io::{Seek, Write};

use rand::prelude::*;

use super::bolt::BoltFile;
use super::*;

#[derive(Default, PartialEq)]
struct Model(BTreeMap<Vec<u8>, BTreeMap<Vec<u8>, Vec<u8>>>);

impl Buckets for Model {
    fn names(&self) -> Vec<&[u8]> {
        self.0.keys().map(Vec::as_slice).collect()
    }

    fn each(&self, bucket: &[u8], visit: Visit<'_>) -> Result<(), BackupError> {
        self.0.get(bucket).into_iter().flatten().try_for_each(|(key, value)| visit(key, value))
    }
}

impl Model {
    fn random(rng: &mut StdRng, rows_max: usize) -> Self {
        let bucket = |name: u8| {
            let (rows, key_bytes) =
                (rng.random_range(0..rows_max), *[8, 17, 3000].choose(rng).unwrap());
            let row = |_| {
                let value = vec![rng.random(); *[0, 10, 10, 1000, 9000].choose(rng).unwrap()];
                ([&rng.random::<[u8; 8]>()[..], &vec![0; key_bytes - 8]].concat(), value)
            };
            (vec![name], (0..rows).map(row).collect())
        };
        Self((1..5).map(bucket).collect())
    }

    fn to_file(&self) -> Vec<u8> {
        let (layout, mut bytes) = (measure(self, &mut io::sink()).unwrap(), Vec::new());
        write(self, layout, &mut bytes).unwrap();
        assert_eq!(bytes.len() as u64, layout.bytes());
        bytes
    }

    fn from_file(bytes: &[u8]) -> Result<Self, BackupError> {
        let mut file = tempfile::tempfile()?;
        file.write_all(bytes).and_then(|()| file.rewind())?;
        let (file, mut model) = (BoltFile::open(std::sync::Arc::new(file))?, Self::default());
        for name in file.names() {
            let rows = model.0.entry(name.to_vec()).or_default();
            file.each(name, &mut |key, value| {
                rows.insert(key.to_vec(), value.to_vec());
                Ok(())
            })?;
        }
        Ok(model)
    }
}

#[test]
fn what_is_written_is_read_back_whatever_its_shape() {
    let mut rng = StdRng::seed_from_u64(1);
    for rows_max in [1, 2, 5, 20, 300, 2000] {
        let model = Model::random(&mut rng, rows_max);
        assert!(Model::from_file(&model.to_file()).unwrap() == model, "up to {rows_max} rows");
    }
}

#[test]
fn a_truncated_file_is_called_that() {
    let bytes = Model::random(&mut StdRng::seed_from_u64(2), 20).to_file();
    for length in [40, 4096, 5000, bytes.len() - 1] {
        let error = Model::from_file(&bytes[..length]).err().unwrap().to_string();
        assert!(error.contains("is truncated"), "{length}: {error}");
    }
}

/// `FUZZ_ROUNDS` makes it run for longer.
#[test]
fn no_damage_makes_the_reader_panic_loop_or_return_more_than_the_file_holds() {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(3000, |rounds| rounds.parse().unwrap());
    let (mut rng, mut whole, mut refused) = (StdRng::seed_from_u64(3), Vec::new(), 0);
    for round in 0..rounds {
        if round % 100 == 0 {
            whole = Model::random(&mut rng, 25).to_file();
        }
        let (mut bytes, pages) = (whole.clone(), whole.len() / 4096);
        for _ in 0..rng.random_range(1..4) {
            // Headers and elements, with numbers that are likely to lead somewhere.
            let at = rng.random_range(2..pages) * 4096 + 2 * rng.random_range(0..40);
            let number = *[0, 1, 2, rng.random_range(0..pages as u32), rng.random(), u32::MAX]
                .choose(&mut rng)
                .unwrap();
            let width = *[2, 4].choose(&mut rng).unwrap();
            bytes[at..at + width].copy_from_slice(&number.to_le_bytes()[..width]);
        }
        match Model::from_file(&bytes) {
            Ok(model) => {
                let held = |rows: &BTreeMap<Vec<u8>, Vec<u8>>| {
                    rows.iter().map(|(k, v)| k.len() + v.len()).sum::<usize>()
                };
                assert!(model.0.values().all(|rows| held(rows) <= bytes.len()), "round {round}");
            }
            Err(error) => refused += usize::from(error.to_string().contains("is damaged")),
        }
    }
    assert!(refused > rounds / 10);
}

#[test]
fn a_branch_that_leads_to_itself_is_refused() {
    let rows = (0..100u8).map(|n| (vec![n], vec![n; 3000])).collect();
    let mut bytes = Model([(b"key".to_vec(), rows)].into()).to_file();
    let branch = bytes.len() - 2 * 4096;
    assert_eq!(bytes[branch + 8], 1);
    bytes.copy_within(branch..branch + 8, branch + 24);
    assert!(Model::from_file(&bytes).err().unwrap().to_string().contains("is malformed"));
}
