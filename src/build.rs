//! Rebuilds when a theme is added, which the macro that embeds the folder cannot ask for.

fn main() {
    println!("cargo::rerun-if-changed=themes");
}
