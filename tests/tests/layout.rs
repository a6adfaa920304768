//! No two modules of a crate may use each other, directly or through others.
//!
//! The rule holds among the modules of each folder, where a subfolder counts as one module. A
//! module and its own submodules may use each other, and so may test modules use anything.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Attribute, Item, ItemMod, ItemUse, UseTree};
use vswitch_tests::workspace;

/// The names from the crate's root down.
type ItemPath = Vec<String>;

#[derive(Default)]
struct Module {
    defined: BTreeSet<String>,
    /// What each name that a `use` brings in stands for, as it is written. A glob is called `*`.
    imports: Vec<(String, ItemPath)>,
    mentioned: Vec<ItemPath>,
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let argument = |attribute: &Attribute| attribute.parse_args::<syn::Ident>().ok();
    attributes
        .iter()
        .any(|it| it.path().is_ident("cfg") && argument(it).is_some_and(|it| it == "test"))
}

impl Module {
    fn import(&mut self, mut path: ItemPath, tree: &UseTree) {
        let name = match tree {
            UseTree::Path(step) => {
                return self.import([path, vec![step.ident.to_string()]].concat(), &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.import(path.clone(), it));
            }
            UseTree::Glob(_) => "*".to_owned(),
            UseTree::Name(it) => {
                path.extend((it.ident != "self").then(|| it.ident.to_string()));
                path.last().cloned().unwrap_or_default()
            }
            UseTree::Rename(it) => {
                path.extend((it.ident != "self").then(|| it.ident.to_string()));
                it.rename.to_string()
            }
        };
        self.mentioned.push(path.clone());
        self.imports.push((name, path));
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let name = match item {
            Item::Const(it) => Some(&it.ident),
            Item::Enum(it) => Some(&it.ident),
            Item::Fn(it) => Some(&it.sig.ident),
            Item::Struct(it) => Some(&it.ident),
            Item::Trait(it) => Some(&it.ident),
            Item::Type(it) => Some(&it.ident),
            _ => None,
        };
        self.defined.extend(name.map(ToString::to_string));
        visit::visit_item(self, item);
    }

    fn visit_item_mod(&mut self, module: &ItemMod) {
        if !is_for_tests(&module.attrs) {
            visit::visit_item_mod(self, module);
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.import(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentioned.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        visit::visit_path(self, path);
    }
}

#[derive(Default)]
struct Crate(BTreeMap<ItemPath, Module>);

impl Crate {
    fn add(&mut self, path: ItemPath, source: &str, read: &dyn Fn(&[String]) -> String) {
        let (file, mut module) = (syn::parse_file(source).unwrap(), Module::default());
        module.visit_file(&file);
        for item in &file.items {
            if let Item::Mod(child) = item
                && child.content.is_none()
                && !is_for_tests(&child.attrs)
            {
                let path = [&path[..], &[child.ident.to_string()]].concat();
                self.add(path.clone(), &read(&path), read);
            }
        }
        self.0.insert(path, module);
    }

    /// The module that defines what `path` names, as seen from `from`.
    fn home(&self, from: &[String], path: &[String]) -> ItemPath {
        let Some((first, rest)) = path.split_first() else { return from.into() };
        let (module, child) = (&self.0[from], [from, std::slice::from_ref(first)].concat());
        match first.as_str() {
            "crate" => return self.home(&[], rest),
            "self" => return self.home(from, rest),
            "super" => return self.home(&from[..from.len().saturating_sub(1)], rest),
            _ if self.0.contains_key(&child) => return self.home(&child, rest),
            _ => {}
        }
        let named =
            |name: &str| module.imports.iter().filter(|it| it.0 == name).collect::<Vec<_>>();
        if let Some((_, origin)) = named(first).into_iter().find(|it| it.1[0] != *first) {
            return self.home(from, &[origin, rest].concat());
        }
        let local_globs = named("*").into_iter().filter(|it| it.1[0] != *first);
        let mut globbed = local_globs
            .filter_map(|it| self.0.get_key_value(&[from, &it.1[it.1.len() - 1..]].concat()));
        globbed
            .find(|(_, it)| it.defined.contains(first))
            .map_or(from.into(), |(path, _)| path.clone())
    }

    /// Each module, with the modules of its own folder that it or its submodules use.
    fn uses(&self) -> BTreeMap<ItemPath, BTreeSet<ItemPath>> {
        let mut uses = BTreeMap::<_, BTreeSet<_>>::new();
        for (user, module) in &self.0 {
            for used in module.mentioned.iter().map(|path| self.home(user, path)) {
                if let Some(depth) = user.iter().zip(&used).position(|(own, other)| own != other) {
                    uses.entry(user[..=depth].into()).or_default().insert(used[..=depth].into());
                }
            }
        }
        uses
    }

    /// The uses that lead back to their user.
    fn circles(&self) -> Vec<String> {
        let uses = self.uses();
        let reaches = |start: &ItemPath, goal: &ItemPath| {
            let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
            while let Some(module) = next.pop() {
                next.extend(uses.get(module).into_iter().flatten().filter(|&it| seen.insert(it)));
            }
            seen.contains(goal)
        };
        let pairs = uses.iter().flat_map(|(user, used)| used.iter().map(move |used| (user, used)));
        let circular = pairs.filter(|(user, used)| reaches(used, user));
        circular
            .map(|(user, used)| format!("{} uses {}", user.join("::"), used.join("::")))
            .collect()
    }
}

fn read_crate(source: &Path) -> Crate {
    let read = |path: &[String]| {
        let stem = source.join(path.join("/"));
        fs::read_to_string(stem.with_extension("rs"))
            .or_else(|_| fs::read_to_string(stem.join("mod.rs")))
            .unwrap()
    };
    let root =
        ["lib.rs", "main.rs"].iter().find_map(|name| fs::read_to_string(source.join(name)).ok());
    let mut modules = Crate::default();
    modules.add(Vec::new(), &root.unwrap(), &read);
    modules
}

#[test]
fn no_modules_use_each_other() {
    let manifest = fs::read_to_string(workspace().join("Cargo.toml")).unwrap();
    let members = manifest.split_once("members = [").unwrap().1.split_once(']').unwrap().0;
    let mut circles = Vec::new();
    for member in members.split('"').skip(1).step_by(2) {
        let found = read_crate(&workspace().join(member).join("src")).circles();
        circles.extend(found.into_iter().map(|circle| format!("{member}: {circle}")));
    }
    assert!(circles.is_empty(), "{}", circles.join("\n"));
}

#[test]
fn a_circle_is_found_through_the_crates_root() {
    let read = |path: &[String]| match &*path[0] {
        "a" => "use crate::B; pub struct A;".to_owned(),
        "b" => "pub struct B(super::A);".to_owned(),
        _ => "use crate::a::A;".to_owned(),
    };
    let mut modules = Crate::default();
    modules.add(Vec::new(), "mod a; mod b; mod c; pub use a::A; pub use b::*;", &read);
    assert_eq!(modules.circles(), ["a uses b", "b uses a"]);
}
