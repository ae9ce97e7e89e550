use std::path::PathBuf;
use std::process::ExitCode;

const OPERATIONS: usize = 120_000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from));
    let [server, dir] = &arguments[..] else {
        eprintln!("Usage: quorate-trainer SERVER EMPTY-DIRECTORY");
        return ExitCode::from(2);
    };
    match quorate_trainer::train(server, dir, OPERATIONS).await {
        Ok(revision) => {
            println!("trained up to revision {revision}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("quorate-trainer: {error}; the members' logs are in {}", dir.display());
            ExitCode::FAILURE
        }
    }
}
