# SPDX-License-Identifier: GPL-2.0
#
# Adds the crates of Kbuild to the kernel's rust-project.json, with the host's paths.

def position($name): .crates | map(.display_name) | index($name);

def add_crate($root; $needs; $more):
  . as $project
  | .crates += [{
      display_name: ($root | split("/") | last),
      root_module: "\($checkout)/drivers/infiniband/\($root).rs",
      is_workspace_member: true,
      edition: "2021",
      cfg: (.crates[position("kernel")].cfg + ["MODULE"]),
      env: {RUST_MODFILE: "rdma_rxe"},
      deps: [
        ("core", "kernel", "pin_init", "zerocopy", "zerocopy_derive", $needs[]) as $name
        | {name: $name, crate: ($project | position($name))}
      ]
    } + $more];

walk(if type == "string" then sub("^/usr(?=/|$)"; $tree + "/usr") | sub("^/cache"; $state) end)
| .crates |= map(.is_workspace_member = false)
| add_crate("rust/rdma_sys"; []; {
    env: {RDMA_SYS_GENERATED: "\($module)/rdma_sys_generated.rs"},
    source: {include_dirs: ["\($checkout)/drivers/infiniband/rust", $module], exclude_dirs: []}
  })
| add_crate("rust/rdma"; ["rdma_sys"]; {})
| add_crate("sw/roce/roce"; []; {})
| add_crate("sw/common/rxe_common"; []; {})
| add_crate("sw/rxe/rxe"; ["rdma", "rdma_sys", "roce", "rxe_common"]; {})
