//! `bghost top`, in tmux.

use super::tool;
use crate::support::{World, bghost, eventually, run};

struct Tmux<'a>(&'a World);

impl Tmux<'_> {
    fn order(&self, words: &[&str]) -> String {
        let mut tmux = self.0.program(tool("tmux/bin/tmux").to_str().unwrap());
        run(tmux
            .args(["-u", "-f", "/dev/null", "-S", "../tmux"])
            .args(words)
            .env("LANG", "C.UTF-8"))
        .stdout
    }

    fn press(&self, keys: &str) -> &Self {
        self.order(&["send-keys"].into_iter().chain(keys.split(' ')).collect::<Vec<_>>());
        self
    }

    /// Waits for a screen that holds each of `shown`, apart from those after a `!`.
    #[track_caller]
    fn shows(&self, shown: &[&str]) -> &Self {
        let fits = |screen: &str, text: &str| {
            text.strip_prefix('!').map_or(screen.contains(text), |text| !screen.contains(text))
        };
        eventually(&shown.join(", "), || {
            Some(self.order(&["capture-pane", "-p"]))
                .filter(|screen| shown.iter().all(|text| fits(screen, text)))
        });
        self
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        println!("{}", self.order(&["capture-pane", "-p"]));
        self.order(&["kill-server"]);
    }
}

#[test]
fn the_panel_follows_tasks_and_its_keys_steer_them() {
    let world = World::new();
    world.run("top").exits(2).says("needs a terminal");
    let steps = "progress 3 10 parsing with name kid spawn receive try read secret print 'first\x1b[2J\n' receive receive receive";
    let id = world.start(&format!("--name boss --allow Plugin @worker {steps}"));
    let tmux = Tmux(&world);
    tmux.order(&[
        "new-session",
        "-d",
        "-x",
        "100",
        "-y",
        "30",
        &format!("{} top; echo left with $?; sleep 60", bghost()),
    ]);
    tmux.shows(&[
        "2 running",
        "└ kid",
        "███░░░░░░░ 1 denied, 3/10 parsing",
        "Output of boss",
        "first",
    ]);

    world.run(&format!("send {id} second")).ok();
    world.run("sh -b --name quick 'echo bye; exit 3'").id();
    tmux.shows(&["second", "Read(./secret)", "quick failed (exit 3)"]);
    tmux.press("/ q u i Enter").shows(&["!boss", "Output of quick", "bye"]);
    tmux.press("r").shows(&["2 failed"]).press("Escape").shows(&["boss"]);
    tmux.press("Home a").shows(&["!Output of", "second"]).press("third Enter");
    world.until_printed(&id, "third");
    tmux.press("C-b").shows(&["Output of boss", "third"]);
    tmux.press("s").shows(&["2 stopped"]).press("q").shows(&["left with 0"]);
    assert_eq!(world.events().len(), 4);
}
