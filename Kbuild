# SPDX-License-Identifier: GPL-2.0

# A crate is named after its root file.
rxe	:= drivers/infiniband/sw/rxe/rxe
roce	:= drivers/infiniband/sw/roce/roce
common	:= drivers/infiniband/sw/common/rxe_common
rdma	:= drivers/infiniband/rust/rdma
sys	:= drivers/infiniband/rust/rdma_sys
helpers	:= drivers/infiniband/rust/helpers
trace	:= drivers/infiniband/sw/rxe/tracepoints
compat	:= drivers/infiniband/rust/compat

obj-m := rdma_rxe.o
rdma_rxe-y := $(rxe).o $(roce).o $(common).o $(rdma).o $(sys).o $(helpers).o $(trace).o

ccflags-y := -I$(src)/include
# The helpers' prototypes are the generated Rust ones.
CFLAGS_REMOVE_$(helpers).o := -Wmissing-prototypes -Wmissing-declarations
CFLAGS_REMOVE_$(trace).o := $(CFLAGS_REMOVE_$(helpers).o)

# User-Mode Linux makes Rust position-independent, and then cannot load it as a module.
rustflags-$(CONFIG_UML) := -Crelocation-model=static -Ccode-model=large

# Only the compat corner looks at these.
lacking := $(shell $(src)/$(compat)/probe $(srctree))
ccflags-y += $(addprefix -DLACKS_,$(lacking))

RUSTFLAGS_$(sys).o  := --emit=metadata=$(obj)/librdma_sys.rmeta
RUSTFLAGS_$(roce).o := --emit=metadata=$(obj)/libroce.rmeta
RUSTFLAGS_$(common).o := --emit=metadata=$(obj)/librxe_common.rmeta
RUSTFLAGS_$(rdma).o := --emit=metadata=$(obj)/librdma.rmeta -L $(obj) --extern rdma_sys
RUSTFLAGS_$(rdma).o += $(addprefix --cfg=LACKS_,$(lacking))
RUSTFLAGS_$(rxe).o  := -L $(obj) --extern rdma --extern rdma_sys --extern roce --extern rxe_common

# Out of the tree no configuration knows this option, so it is on unless the caller says n.
ifneq ($(CONFIG_RDMA_RXE_BUG_FINDER),n)
RUSTFLAGS_$(rxe).o  += --cfg=CONFIG_RDMA_RXE_BUG_FINDER
endif

$(obj)/$(sys).o:  $(obj)/rdma_sys_generated.rs
$(obj)/$(rdma).o: $(obj)/$(sys).o
$(obj)/$(rxe).o:  $(obj)/$(rdma).o $(obj)/$(roce).o $(obj)/$(common).o

export RDMA_SYS_GENERATED := $(abspath $(obj))/rdma_sys_generated.rs

bindgen-lists := $(addprefix $(src)/drivers/infiniband/rust/bindgen/,kernel verbs net)
bindgen-lists += $(src)/$(dir $(rxe))bindgen
bindgen-parameters := $(or $(CRATES),$(srctree))/rust/bindgen_parameters
bindgen-arch-x86   := x86_64
bindgen-arch-um    := x86_64
bindgen-arch-arm64 := aarch64
bindgen-arch := $(or $(bindgen-arch-$(SRCARCH)),$(UTS_MACHINE))

# libclang does not know every option of gcc, so pass only those that shape types.
bindgen-cflags = $(NOSTDINC_FLAGS) $(LINUXINCLUDE) $(ccflags-y) \
	-include $(srctree)/include/linux/compiler_types.h \
	$(filter -D% -I% -std=% -fms-% -funsigned-char -fshort-wchar -m%-endian, \
		 $(KBUILD_CPPFLAGS) $(KBUILD_CFLAGS)) \
	--target=$(bindgen-arch)-linux-gnu -w -fno-builtin -Wp,-MMD,$(depfile) \
	-DMODULE -D__BINDGEN__ -DKBUILD_MODNAME='"rdma_rxe"' -DKBUILD_BASENAME='"helpers"'

# bindgen gets the layout of these wrong: it drops their unnamed members, or their alignment.
# Any other such type fails a layout test, and with it the build. OPAQUE_TYPES names more.
bindgen-opaque := sock sched_statistics ib_user_mad_reg_req ns_common $(OPAQUE_TYPES)
bindgen-opaque-flags := $(patsubst %,--opaque-type '%(__bindgen_ty_.*)?',$(bindgen-opaque))

quiet_cmd_bindgen = BINDGEN $@
      cmd_bindgen = $(BINDGEN) $< -o $@ --rust-target 1.85 --use-core --ctypes-prefix kernel::ffi \
	$(bindgen-opaque-flags) --no-derive-debug --no-prepend-enum-name \
	$(shell grep -E '^--(opaque-type|blocklist-type|no-doc)' $(bindgen-parameters)) \
	$(shell sed -nE "s/^[[:alnum:]_].*/--allowlist-item '&'/p" $(bindgen-lists)) \
	-- $(bindgen-cflags) -include uapi/rdma/rdma_user_rxe.h -include $(src)/$(trace).c \
	$(if $(filter UNSIGNED_LIMITS,$(lacking)),; sed -i -f $(src)/$(compat)/limits.sed $@)

targets += rdma_sys_generated.rs
clean-files += *.rmeta

$(obj)/rdma_sys_generated.rs: $(src)/$(helpers).c FORCE
	$(call if_changed_dep,bindgen)

# With CRATES set, the module carries the Rust crates in that folder in place of the kernel's own.
ifdef CRATES
include $(src)/$(compat)/carried/Kbuild
endif

# With RUSTDOC_OUTPUT set, the crates are documented there too, private items and all.
quiet_cmd_rustdoc = RUSTDOC $<
      cmd_rustdoc = OBJTREE=$(abspath $(objtree)) RUST_MODFILE=rdma_rxe $(RUSTDOC) $< \
	$(filter-out --emit=%,$(rust_flags)) -Zunstable-options --crate-type rlib \
	-Zcrate-attr=no_std -Zcrate-attr='feature($(rust_allowed_features))' \
	$(addprefix --extern ,kernel pin_init zerocopy zerocopy_derive) -L $(objtree)/rust \
	--sysroot=/dev/null --document-private-items -Arustdoc::private_intra_doc_links \
	--output $(RUSTDOC_OUTPUT)

always-$(if $(RUSTDOC_OUTPUT),y) += $(addsuffix .rustdoc,$(rxe) $(roce) $(common) $(rdma))
# A crate gets links only to those that were documented before it.
$(obj)/$(rxe).rustdoc: $(obj)/$(rdma).rustdoc $(obj)/$(roce).rustdoc $(obj)/$(common).rustdoc

$(obj)/%.rustdoc: $(obj)/%.rs $(obj)/%.o FORCE
	$(call cmd,rustdoc)
