#pragma once

#include "ui/document/RunController.h"

#include <QAction>

namespace seamline {

/// Measuring, and the files that carry measurements and devices between machines.
class HardwareActions : public QObject {
    Q_OBJECT

public:
    /// Dialogs open over `window`.
    HardwareActions(Document& document, RunController& runs, QWidget* window);

    QAction measure;
    QAction measureAgain;
    QAction useMeasurements;
    QAction add;
    QAction save;

    /// What `add` and `save` do once the user has chosen a file.
    void addFile(const QString& file);
    void saveFile(const QString& file);
    /// Reads the user's devices and measurements again, and estimates with them.
    void reload();

signals:
    void done(const QString& message);

private:
    void attempt(const std::function<std::string()>& work);

    Document& m_document;
};

} // namespace seamline
