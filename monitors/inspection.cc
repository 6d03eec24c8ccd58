#include "monitors/inspection.h"

#include <algorithm>
#include <array>

#include "monitors/rule_book.h"

namespace monitors {

Inspection::Inspection(const Hardware& hardware, const GuestOs* os, const SymbolFiles& files)
    : hardware_(hardware), os_(os) {
  const auto file = std::ranges::find(files, false, &SymbolFile::is_module);
  if (os == nullptr && file != files.end()) {
    stand_in_ = &*file;
  }
}

sva::VirtualRange Inspection::kernel_image() const {
  return os_ == nullptr ? sva::VirtualRange() : os_->image();
}

AddressSpace Inspection::address_space(cpu::CpuIndex cpu) const {
  return os_ == nullptr ? AddressSpace(hardware_, hardware_.registers(cpu))
                        : os_->address_space(cpu);
}

std::optional<sva::Process> Inspection::process_on(cpu::CpuIndex cpu) const {
  return os_ == nullptr ? std::nullopt : os_->process_on(cpu);
}

std::vector<Symbol> Inspection::kernel_symbols() const {
  if (os_ == nullptr) {
    return stand_in_ == nullptr ? std::vector<Symbol>() : stand_in_->symbols().all();
  }
  return kernel()->symbols().all();
}

std::vector<LoadedModule> Inspection::modules() const {
  return os_ == nullptr ? std::vector<LoadedModule>() : os_->loaded_modules();
}

std::vector<Symbol> Inspection::symbols_of(const LoadedModule& module) const {
  const auto table = os_ == nullptr ? std::nullopt : os_->symbols_of(module);
  return table ? table->read_all(os_->address_space()) : std::vector<Symbol>();
}

std::string Inspection::name_of(sva::Virtual address) const {
  if (os_ == nullptr) {
    if (stand_in_ == nullptr) {
      return "";
    }
    const Symbol last = stand_in_->symbols().at(stand_in_->symbols().size() - 1);
    return address > last.address + last.size ? "" : stand_in_->symbols().name_of(address);
  }
  return os_->name_of(address);
}

std::optional<Symbol> Inspection::lookup(std::string_view name) const {
  if (os_ == nullptr) {
    return stand_in_ == nullptr ? std::nullopt : stand_in_->symbols().lookup(name);
  }
  if (auto symbol = kernel()->symbols().lookup(name)) {
    return symbol;
  }
  for (const LoadedModule& module : modules()) {
    const std::vector<Symbol> symbols = symbols_of(module);
    if (const auto found = std::ranges::find(symbols, name, &Symbol::name);
        found != symbols.end()) {
      return *found;
    }
  }
  return std::nullopt;
}

// The loader places each of a module's sections by itself, so a symbol leads to the file's address.
std::optional<SourceLine> Inspection::source_of(sva::Virtual address) const {
  if (os_ == nullptr) {
    return stand_in_ == nullptr ? std::nullopt : stand_in_->source_of(address);
  }
  if (os_->image().contains(address)) {
    return kernel()->source_of(address);
  }
  const auto place = os_->place_in_module(address);
  const SymbolFile* file =
      place && place->symbol ? kernel()->file_of_module(place->module) : nullptr;
  const auto start = file == nullptr ? std::nullopt : file->symbols().find(place->symbol->name);
  return start ? file->source_of(*start + (address - place->symbol->address)) : std::nullopt;
}

std::string Inspection::frame_type(sva::Physical address) const {
  constexpr std::array kNames = {"data", "kernel code", "kernel read-only data", "page table"};
  return os_ == nullptr ? "unknown" : kNames.at(static_cast<std::size_t>(os_->frame_type(address)));
}

bool Inspection::can_be_excepted(sva::Virtual address) const {
  return os_ != nullptr && monitors::can_be_excepted(*os_, address);
}

}  // namespace monitors
