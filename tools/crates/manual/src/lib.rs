//! `PROGRAM --write-manual FOLDER` writes its manual pages and shell completion, laid out as in
//! `/usr/share`.

use std::path::Path;
use std::{env, fs, io, process};

use clap::{Command, Parser};
use clap_complete::{Shell, generate, generate_to};

/// As [`Parser::parse`], which like `--help` may end the program.
pub fn parse<P: Parser>() -> P {
    match &env::args_os().collect::<Vec<_>>()[..] {
        [_, option, folder] if option == "--write-manual" => {
            let folder = Path::new(folder);
            if let Err(error) = write(P::command(), folder) {
                eprintln!("error: cannot write the manual to {}: {error}", folder.display());
                process::exit(1);
            }
            process::exit(0)
        }
        _ => P::parse(),
    }
}

fn write(mut command: Command, share: &Path) -> io::Result<()> {
    let made = |name| {
        let folder = share.join(name);
        fs::create_dir_all(&folder).map(|()| folder)
    };
    clap_mangen::generate_to(command.clone(), made("man/man1")?)?;
    let name = command.get_name().to_owned();
    generate_to(Shell::Zsh, &mut command, &name, made("zsh/vendor-completions")?)?;
    generate_to(Shell::Fish, &mut command, &name, made("fish/vendor_completions.d")?)?;

    // The generator spells a program's hyphen in two ways, and so would complete only one word.
    let mut script = Vec::new();
    generate(Shell::Bash, &mut command, &name, &mut script);
    let (wrong, right) = (name.replace('-', "__subcmd__"), name.replace('-', "__"));
    let script = String::from_utf8_lossy(&script).replace(&wrong, &right);
    fs::write(made("bash-completion/completions")?.join(name), script)
}
