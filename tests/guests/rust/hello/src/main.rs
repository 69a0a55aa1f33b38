//! The smallest useful command.

fn main() {
    println!("Hello, world!");
}
